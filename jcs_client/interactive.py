"""The jobs of `jcs notebook` and `jcs shell`. Each watches for idleness by itself, so it ends without its client."""

import shlex

from jcs_client.base import Object

READY = "jcs: ready"  # The line that each writes to its log.
NOTEBOOK = "notebook"
_ATTEMPT = '"${JCS_OUTPUT%/*}"'  # Its folder. Not `..`, since a setup may change the current one.
END_SHELL = ["sh", "-c", f"true >{_ATTEMPT}/left"]

# The other ranks stay for as long as the first, where they can see its files.
_OTHER_RANKS = f"""[ "$JCS_NODE_RANK" = 0 ] ||
    {{ while [ -e {_ATTEMPT}/ready.0 ] && [ ! -e {_ATTEMPT}/ended.0 ]; do sleep 1; done; exit 0; }}
"""

# Takes the idle time in seconds. Only a session's prompt is idle: its shell wakes for each key, and for each program.
_KEEP_SHELL = f"""{_OTHER_RANKS}activity() {{
    for file in $(grep -ls "JCS_SESSION=${{JCS_ATTEMPT_KEY%.*}}" /proc/[0-9]*/environ); do
        ! grep -qs "JCS_SESSION=$JCS_ATTEMPT_KEY.apps" "$file" && read -r name <"${{file%/*}}/comm" || continue
        case $name in
        sh | bash | dash | ash | zsh | ksh | fish | tcsh | nsenter | starter* | apptainer | singularity | squashfuse*)
            grep -s ^voluntary_ctxt "${{file%/*}}/status" ;;
        *) echo "$now" ;;
        esac
    done 2>/dev/null
}}
echo {READY}
seen=none look_at=0 limit=$(($1 > 60 ? $1 : 60))  # The first session may be slow to come.
until [ -e {_ATTEMPT}/left ]; do
    read -r now _ </proc/uptime
    now=${{now%.*}}
    if [ "$now" -ge $look_at ]; then
        latest=$(activity) look_at=$((now + ($1 > 100 ? 10 : 1)))
        [ "$latest" = "$seen" ] || seen=$latest active_at=$now
        [ -z "$latest" ] || limit=$1
        [ $((now - active_at)) -le $limit ] ||
            {{ echo "jcs: the shell has been idle for $1 s, so its job ends"; break; }}
    fi
    sleep 0.3
done"""

_KEEP_NOTEBOOK = f"""{_OTHER_RANKS}files=$JCS_APPS/{NOTEBOOK}
until [ -s "$files.exit" ]; do
    [ ! -e "$files.news" ] || {{ mv "$files.news" "$files.said" && cat "$files.said"; }}
    sleep 0.3
done
[ ! -e "$files.news" ] || cat "$files.news"
exit "$(cat "$files.exit")\""""

# Takes the idle time in seconds. An open tab asks the server things all the time, so Jupyter's own timeout never comes.
_JUPYTERLAB = f"""import sys
sys.path[:] = filter(None, sys.path)  # The job's own modules must not hide Jupyter's.
import json, os, shutil, subprocess, sysconfig, time
idle, files, notes = int(sys.argv.pop()), os.environ["JCS_APPS"] + "/{NOTEBOOK}", []
token, port = os.environ.pop("JCS_APP_TOKEN"), os.environ.pop("PORT")
own = files + ".home"
os.makedirs(own, 0o700, exist_ok=True)
for name in ("JUPYTER_RUNTIME_DIR", "JUPYTERLAB_WORKSPACES_DIR", "IPYTHONDIR"):
    os.environ.setdefault(name, own + "/" + name.lower())
try:
    from jupyterlab.labapp import LabApp
except ImportError as error:
    sys.exit(f"{{sys.executable}} cannot start JupyterLab: {{error}}. Leave out --no-install, and JCS installs it.")
from tornado.ioloop import PeriodicCallback

def say(*lines):
    with open(files + ".new", "w") as file:
        print(*lines, sep="\\n", file=file)
    os.rename(files + ".new", files + ".news")

# Cells run in the job's Python. If that has no ipykernel, it borrows ours.
python = shutil.which("python") or shutil.which("python3") or sys.executable
if os.path.dirname(python) != os.path.dirname(sys.executable):
    packages = sysconfig.get_path("purelib")
    borrow = f"sys.version_info[:2] == {{sys.version_info[:2]}} and sys.path.append({{packages!r}})"
    start = f"import sys; sys.path[:] = filter(None, sys.path); {{borrow}}; from ipykernel import kernelapp"
    if subprocess.run([python, "-c", start]).returncode:
        notes.append(f"jcs: {{python}} has no ipykernel, so cells run in a Python without the job's packages")
    else:
        argv = [python, "-c", start + "; kernelapp.launch_new_instance()", "-f", "{{connection_file}}"]
        os.makedirs(own + "/kernels/python3", exist_ok=True)
        with open(own + "/kernels/python3/kernel.json", "w") as file:
            json.dump(dict(argv=argv, display_name="Python 3", language="python"), file)
        os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, [own, os.environ.get("JUPYTER_PATH")]))

server = LabApp.initialize_server(argv=[
    "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=" + port, "--ServerApp.port_retries=0",
    "--IdentityProvider.token=" + token, "--ServerApp.base_url=/", "--ServerApp.root_dir=" + os.getcwd(),
    "--NotebookNotary.db_file=:memory:", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
])
active = [time.time()]
def touch(**_):
    active[0] = time.time()

def check():
    kernels, terminals = server.kernel_manager, server.web_app.settings.get("terminal_manager")
    shells = list(terminals.terminals.values()) if terminals else []
    working = [kernels.get_kernel(each) for each in kernels.list_kernel_ids()]
    if any(getattr(each, "execution_state", "") == "busy" for each in working):
        touch()
    if any(each.ptyproc.isalive() and os.tcgetpgrp(each.ptyproc.fd) != each.ptyproc.pid for each in shells):
        touch()
    used = [each.last_activity.timestamp() for each in working + shells if hasattr(each, "last_activity")]
    active[0] = max(active + used)
    if time.time() > active[0] + idle:
        checks.stop()
        say(f"jcs: the notebook has been idle for {{idle}} s, so its job ends")
        server.stop()

def begin():
    touch()
    checks.start()
    say(*notes, "{READY}")

checks = PeriodicCallback(check, 1000)
server.contents_manager.register_post_save_hook(touch)
server.io_loop.call_later(0.1, begin)
server.start()
"""

_REMEMBER_PYTHON = 'export JCS_NOTEBOOK_PYTHON="$JCS_ENVIRONMENT/bin/python"; '
# An environment that holds only JupyterLab must not hide the Python that the job would have had.
_LEAVE_ENVIRONMENT = (
    'PATH=${PATH%%"$JCS_ENVIRONMENT/bin:"*}${PATH#*"$JCS_ENVIRONMENT/bin:"}; '
    "unset JCS_ENVIRONMENT PYTHONNOUSERSITE UV_PROJECT_ENVIRONMENT UV_NO_SYNC VIRTUAL_ENV; "
)
# A `jupyter-lab` on the PATH may belong to another Python than the first.
_ITS_PYTHON = """python=$(command -v jupyter-lab) && python=${python%/*}/python && [ -x "$python" ] ||
    python=$(command -v python || echo python3)
"""


def shell_job(fields: Object, idle: int) -> Object:
    return {"name": "shell", "output_paths": ["."], **fields, "command": ["sh", "-c", _KEEP_SHELL, "shell", str(idle)]}


def notebook_job(fields: Object, idle: int, *, installs: bool, has_own_packages: bool) -> Object:
    """With `installs`, `python` has JupyterLab. `has_own_packages` says that the user's are there too."""
    task = {"name": NOTEBOOK, "output_paths": ["."], **fields, "command": ["sh", "-c", _KEEP_NOTEBOOK, NOTEBOOK]}
    if installs:
        task["setup"] = _REMEMBER_PYTHON + ("" if has_own_packages else _LEAVE_ENVIRONMENT) + fields.get("setup", "")
    find = "python=$JCS_NOTEBOOK_PYTHON\n" if installs else _ITS_PYTHON
    return task | {
        "apps": fields.get("apps", {}) | {NOTEBOOK: f'{find}exec "$python" -c {shlex.quote(_JUPYTERLAB)} {idle}'}
    }
