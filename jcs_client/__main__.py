"""`python -m jcs_client` is the `jcs` command, for where pip's scripts are not on the PATH."""

from jcs_client.cli.main import main

if __name__ == "__main__":
    main()
