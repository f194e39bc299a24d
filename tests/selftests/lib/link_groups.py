"""Ends the SMC-R link groups on the guest's soft-RoCE device, so that a case gets new ones."""

import contextlib

from lib import sysctls
from lib.links import rdma
from lib.smc_netlink import R_GROUPS, nests
from lib.utils import eventually


def end_groups():
    """Ends every SMC-R link group, since a group keeps the settings that it began with."""
    rdma("link", "delete", "rxe0")
    eventually(lambda: nests(R_GROUPS), [])
    rdma("link", "add", "rxe0", "type", "rxe", "netdev", "lo")


@contextlib.contextmanager
def new_groups_with(**settings):
    end_groups()
    with sysctls.changed(**settings):
        yield
