"""A PostgreSQL cluster for a case to run."""

import shutil
import subprocess
from pathlib import Path

CONFIG = """
unix_socket_directories = ''
shared_buffers = 16MB
autovacuum = off
"""
# Their directories, which are most of a cluster's files.
TEMPLATE_DATABASES = ("1", "4")


def copy_cluster(data: Path) -> Path:
    """Copies Debian's own cluster, which is quicker than initdb. Returns the programs' folder."""
    (cluster,) = Path("/var/lib/postgresql").glob("*/main")
    shutil.copytree(cluster, data, ignore=shutil.ignore_patterns(*TEMPLATE_DATABASES))
    (data / "postgresql.conf").write_text(CONFIG)
    (data / "pg_hba.conf").write_text("host all all samehost trust\n")
    (data / "pg_ident.conf").touch()
    subprocess.check_call(["chown", "-R", "postgres", data])
    data.chmod(0o700)
    return Path("/usr/lib/postgresql", cluster.parent.name, "bin")
