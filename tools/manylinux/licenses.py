"""Collects the licences of the packages in libraries.txt into PREFIX/licenses, one folder for each.

usage: licenses.py PREFIX

conda leaves a package's licence in its download cache, which may be cleaned at any time. So this runs right after the
environment at PREFIX is created.
"""

import json
import re
import shutil
import sys
from pathlib import Path

INTRODUCTION = """\
This wheel holds code from the conda-forge packages below. The recipe of each, at https://github.com/conda-forge, names
its source archive. libgcrypt and libgpg-error are under the LGPL: their source is at https://gnupg.org/download, and
they are separate files in railyard.libs, which you may replace with builds of your own.

"""


def main(prefix: Path) -> None:
    records = [json.loads(path.read_text()) for path in (prefix / "conda-meta").glob("*.json")]
    packages = {record["name"]: record for record in records}
    licenses = prefix / "licenses"
    index = INTRODUCTION
    for name in re.findall(r"^[\w-]+", Path(__file__).with_name("libraries.txt").read_text(), re.MULTILINE):
        shutil.copytree(Path(packages[name]["extracted_package_dir"], "info/licenses"), licenses / name)
        index += "{name} {version} (build {build}): {license}\n".format_map(packages[name])
    (licenses / "README").write_text(index)
    shutil.copytree(prefix / "share/licenses/libstdc++", licenses / "libstdc++")

    # The package of libgpg-error has only the licence of its tools. The library shares libgcrypt's.
    shutil.copy(licenses / "libgcrypt-devel/COPYING.LIB", licenses / "libgpg-error")
    # The package of pugixml has only a README that names the licence. The text is the last comment of its header.
    header = (prefix / "include/pugixml.hpp").read_text()
    (licenses / "pugixml/README.md").unlink()
    (licenses / "pugixml/LICENSE").write_text(header[header.rindex("/**") :])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
