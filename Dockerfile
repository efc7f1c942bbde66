ARG BASE=debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-venv
RUN python3 -m venv /opt/jcs
COPY requirements.txt /src/
RUN /opt/jcs/bin/pip install --no-cache-dir --requirement /src/requirements.txt
COPY . /src
RUN /opt/jcs/bin/pip install --no-cache-dir --no-deps /src

FROM ${BASE}
# ssh reaches clusters, and curl is for the health checks.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl openssh-client python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/jcs --shell /bin/bash jcs \
    && install --directory --owner jcs --group jcs --mode 700 /var/lib/jcs
COPY --from=build /opt/jcs /opt/jcs
ENV PATH=/opt/jcs/bin:$PATH JCS_HOME=/var/lib/jcs LANG=C.UTF-8
USER 10001
WORKDIR /var/lib/jcs
VOLUME /var/lib/jcs
EXPOSE 8700 8701 8702
CMD ["jcs", "serve", "web", "--host", "0.0.0.0"]
