"""Makes or describes a tree with every kind of file, in the volume at /v. It runs as the container's root."""

import hashlib
import os
import socket
import stat
import struct
import sys

# It lets the user 1234 read, besides the owner.
ACL = struct.pack("<I" + "HHi" * 5, 2, 1, 7, -1, 2, 4, 1234, 4, 0, -1, 16, 4, -1, 32, 0, -1)
NET_RAW = struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0)


def make():
    os.makedirs("closed/inner")
    for name in ["setuid", "capable", "closed/inner/secret", b"not \xff UTF-8"]:
        with open(name, "wb") as file:
            file.write(os.urandom(100_000))
        os.chown(name, 70, 71)
    with open("sparse", "wb") as file:
        file.seek(20 << 20)
        file.write(b"data")
        file.truncate(40 << 20)
    os.link("setuid", "closed/link")
    os.symlink("/etc/passwd", "out")
    os.chown("out", 72, 73, follow_symlinks=False)
    os.mkfifo("fifo")
    socket.socket(socket.AF_UNIX).bind("socket")
    os.setxattr("capable", "security.capability", NET_RAW)
    os.setxattr("closed/inner", "system.posix_acl_default", ACL)
    os.setxattr("sparse", "system.posix_acl_access", ACL)
    # An overlay file system marks a deleted file in this way, and even a rootless container may make this device.
    os.mknod("whiteout", stat.S_IFCHR, 0)
    if "rootless" not in sys.argv:
        os.mknod("null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        os.setxattr("closed", "trusted.overlay.opaque", b"y")
    for name, mode in [(".", 0o2750), ("setuid", 0o6755), ("closed", 0), ("closed/inner/secret", 0)]:
        os.chown(name, 999, 998)
        os.chmod(name, mode)
    # Reading a file would move an access time that is this old.
    for number, path in enumerate(list(paths(b"."))):
        os.utime(path, ns=(10**18 + number, 15 * 10**17 + number), follow_symlinks=False)


def paths(path):
    if stat.S_ISDIR(os.lstat(path).st_mode):
        for name in sorted(os.listdir(path)):
            yield from paths(os.path.join(path, name))
    yield path


def describe():
    """The volume must be mounted read-only."""
    for path in paths(b"."):
        found = os.lstat(path)
        facts = [path, oct(found.st_mode), found.st_uid, found.st_gid, found.st_nlink, found.st_rdev]
        facts += [found.st_atime_ns, found.st_mtime_ns]
        if stat.S_ISREG(found.st_mode):
            with open(path, "rb") as file:
                facts += [hashlib.sha256(file.read()).hexdigest(), "large" if found.st_blocks > 10_000 else "small"]
        elif stat.S_ISLNK(found.st_mode):
            facts.append(os.readlink(path))
        names = sorted(set(os.listxattr(path, follow_symlinks=False)) - {"security.selinux"})
        print(*facts, *(f"{name}={os.getxattr(path, name, follow_symlinks=False).hex()}" for name in names))


os.chdir("/v")
{"make": make, "describe": describe}[sys.argv[1]]()
