"""The package as it is installed, its copy of the header, and its manual."""

import ctypes
import os
import re
import subprocess
import sys
from importlib import metadata, resources
from pathlib import Path

from cktile import _c
from cktile._types import Type

TOP = Path(__file__).parents[3]


def c_name(struct):
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", struct.__name__).lower()
    return "cktile_" + name.removesuffix("_text")


def test_the_table_of_formats_is_the_daemons():
    ours = resources.files("cktile").joinpath("formats.def").read_text()
    assert ours == (TOP / "kernels/tile/formats.def").read_text()


def test_structs_and_constants_are_the_headers():
    facts = [f"CKTILE_{kind.name.upper()} == {kind.value}" for kind in Type]
    facts += [f"CKTILE_RULE_{(name or 'default').upper()} == {i}" for i, name in enumerate(_c.RULES)]
    facts += [f"CKTILE_ACT_{(name or 'none').upper()} == {i}" for i, name in enumerate(_c.ACTIVATIONS)]
    facts += [f"CKTILE_REDUCE_{name.upper()} == {i}" for i, name in enumerate(_c.REDUCTIONS)]
    facts += [f"CKTILE_NORM_{name.upper()} == {i}" for i, name in enumerate(_c.NORMS)]
    facts += [f"CKTILE_{name} == {value}" for name, value in vars(_c).items() if type(value) is int]
    structs = [each for each in vars(_c).values() if isinstance(each, type) and hasattr(each, "_fields_")]
    for struct in (each for each in structs if each.__module__ == _c.__name__):
        for name, kind in struct._fields_:
            facts.append(f"offsetof({c_name(struct)}, {name}) == {getattr(struct, name).offset}")
            facts.append(f"sizeof((({c_name(struct)} *)0)->{name}) == {ctypes.sizeof(kind)}")
        if issubclass(struct, _c.Sized) or struct in (_c.Limit, _c.ViewStep, _c.ErrorText):
            facts.append(f"sizeof({c_name(struct)}) == {ctypes.sizeof(struct)}")
    assert len(facts) > 200
    source = "#include <cktile.h>\n" + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["cc", "-fsyntax-only", f"-I{TOP}/client/include", "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_it_is_typed_and_has_the_daemons_version(c):
    assert resources.files("cktile").joinpath("py.typed").is_file()
    assert metadata.version("cktile") == c.info().version


def test_info_has_the_features_beside_its_items(c):
    info = c.info()
    assert {"attention", "program"} <= set(info.features)
    assert len(info) == 15 and info[-1] is info.tensors


def test_a_missing_library_is_explained(tmp_path):
    program = "import sys, cktile; assert not {'torch', 'dask'} & set(sys.modules); cktile.connect()"
    environment = os.environ | {"CKTILE_LIBRARY": f"{tmp_path}/absent.so"}
    run = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, check=False)
    assert re.search(r"LibraryNotFoundError: .*absent\.so.*libcktile0.*CKTILE_LIBRARY", run.stderr.decode())


def test_the_manuals_examples_run(c):
    blocks = re.findall(r"```python\n(.*?)```", (TOP / "docs/python.md").read_text(), re.DOTALL)
    blocks = [block for block in blocks if "torch" not in block]
    assert len(blocks) >= 4
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True)
