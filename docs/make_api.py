"""Write docs/api.md from the docstrings and the settings: `python docs/make_api.py`.

Signatures are read from the source, so the page is the same under every version of Python and its libraries.
"""

import ast
import json
import re
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from grader.config import Config

PAGE = Path(__file__).with_name("api.md")
PACKAGES = [
    "grader",
    *(f"grader.{name}" for name in ("logs", "planners", "discovery", "models", "exploration")),
]
# Only the package itself calls these. `grader.logs.discover` is listed as `grader.discover`.
LEFT_OUT = {
    "grader.Agent.__init__",
    "grader.Agent.chooser",
    "grader.Factors.from_codecs",
    "grader.Graph.pack",
    "grader.Graph.unpack",
    "grader.logs.READ_OPTIONS",
    "grader.logs.discover",
}
LISTS = {"Args": "Arguments", "Keyword Args": "Keywords", "Attributes": "Attributes", "Raises": "Raises"}
INTRODUCTION = """<!-- Written by `python docs/make_api.py`. Edit the docstrings, not this file. -->
# API reference

Every exported name, and then [every setting](#settings). Square brackets give the shape of an array.
[Extending](extending.md) shows how to add a planner, a mechanism, a discovery method or a bonus."""


class Parameter(NamedTuple):
    """An argument or a field, with its annotation and its default as the source has them."""

    name: str
    annotation: ast.expr | None
    default: ast.expr | None


class Entry(NamedTuple):
    """A function, class, method or property under its full public name."""

    name: str
    node: ast.FunctionDef | ast.ClassDef
    is_member: bool = False

    @property
    def is_property(self) -> bool:
        """Whether it is read, and not called."""
        return any(ast.unparse(decorator).endswith("property") for decorator in self.node.decorator_list)

    @property
    def parameters(self) -> list[Parameter]:
        """What a caller passes. For a class these are its constructor's arguments, or else its fields."""
        if isinstance(self.node, ast.FunctionDef):
            return arguments_of(self.node)
        for item in self.node.body:
            if isinstance(item, ast.FunctionDef) and item.name == "__init__":
                return [] if f"{self.name}.__init__" in LEFT_OUT else arguments_of(item)
        kinds = " ".join(map(ast.unparse, [*self.node.bases, *self.node.decorator_list]))
        return [
            Parameter(ast.unparse(item.target), item.annotation, item.value)
            for item in self.node.body
            if isinstance(item, ast.AnnAssign) and re.search("dataclass|NamedTuple", kinds)
        ]

    @property
    def sections(self) -> dict[str, str]:
        """The parts of its Google-style docstring by heading. The opening text is under ""."""
        headings = "|".join([*LISTS, "Returns", "Yields"])
        parts = re.split(f"^({headings}):\n", ast.get_docstring(self.node) or "", flags=re.M)
        return dict(zip(["", *parts[1::2]], parts[::2], strict=True))

    @property
    def undocumented(self) -> list[str]:
        """Whichever of its summary, its arguments and its result the docstring leaves out."""
        sections = self.sections
        described = {name for heading in ("Args", "Attributes") for name in items(sections.get(heading, ""))}
        missing = [name for name, _, _ in self.parameters if name not in {*described, "*"}]
        if isinstance(self.node, ast.FunctionDef) and not self.is_property:
            has_result = self.node.returns is None or ast.unparse(self.node.returns) != "None"
            missing += ["the result"] * (has_result and not {"Returns", "Yields"} & sections.keys())
        return missing + ["the summary"] * (not sections[""].strip())


def arguments_of(function: ast.FunctionDef) -> list[Parameter]:
    """The arguments of `function` in order, without `self`, and with a `*` before the keyword-only ones."""
    given, positional = function.args, function.args.posonlyargs + function.args.args
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    found = [Parameter(a.arg, a.annotation, value) for a, value in zip(positional, defaults, strict=True)]
    if given.vararg or given.kwonlyargs:
        found.append(Parameter(f"*{given.vararg.arg}" if given.vararg else "*", None, None))
    for keyword, value in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        found.append(Parameter(keyword.arg, keyword.annotation, value))
    if given.kwarg:
        found.append(Parameter(f"**{given.kwarg.arg}", None, None))
    return [parameter for parameter in found if parameter.name not in ("self", "cls")]


def source_of(module: str) -> ast.Module:
    """The syntax tree of `module`."""
    return ast.parse(Path(find_spec(module).origin).read_text("utf-8"))


def definition(module: str, name: str) -> ast.FunctionDef | ast.ClassDef:
    """The function or class that `module` has as `name`, followed through any imports."""
    for node in ast.walk(source_of(module)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name and not node.col_offset:
            return node
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                return definition(node.module, alias.name)
    raise LookupError(f"{module}.{name} is no function or class; if that is meant, add it to LEFT_OUT")


def entries(package: str) -> Iterator[Entry]:
    """What `package` exports: its functions, and then each class followed by its public members."""
    names = [name for name in import_module(package).__all__ if f"{package}.{name}" not in LEFT_OUT]
    for name in sorted(names, key=lambda name: (name[0].isupper(), name.lower())):
        node = definition(package, name)
        yield Entry(f"{package}.{name}", node)
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            if isinstance(member, ast.FunctionDef) and (member.name[0] != "_" or member.name == "__call__"):
                entry = Entry(f"{package}.{name}.{member.name}", member, is_member=True)
                yield from () if entry.name in LEFT_OUT else [entry]


def items(section: str) -> dict[str, str]:
    """The `name: text` items in a `section` of a docstring."""
    parts = re.split(r"^ {4}([*\w]+): ", section, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def line(text: str) -> str:
    """`text` as one line of Markdown, in which only its `code spans` are markup."""
    parts = re.split("(`[^`]+`)", " ".join(text.split()))
    for at in range(0, len(parts), 2):
        plain = re.sub(r"[\\*|`~$#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(", r"\\\g<0>", parts[at])
        parts[at] = plain.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return "".join(parts)


def cell(text: str) -> str:
    """`line` for a table, where a bar would end the cell even inside a code span."""
    return re.sub(r"(?<!\\)\|", r"\\|", line(text))


def prose(text: str) -> list[str]:
    """The paragraphs and bulleted lists of `text`, as Markdown."""
    paragraphs = filter(str.strip, text.split("\n\n"))
    return ["\n".join(map(line, re.split("\n(?=- )", paragraph))) for paragraph in paragraphs]


def code(node: ast.expr) -> str:
    """The source of an annotation or a default. A forward reference loses its quotes."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ast.unparse(node)


def signature(entry: Entry) -> str:
    """How `entry` is called, with its defaults and the type of its result."""
    node, shown = entry.node, []
    for name, _, default in entry.parameters:
        text = default and ast.unparse(default)
        is_plain = text and not re.search(r"^field\(|^lambda|[A-Z]{2}", text)
        shown.append(name if default is None else f"{name}={text if is_plain else '...'}")
    if isinstance(node, ast.ClassDef):
        bases = f", a subclass of `{code(node.bases[0])}`" if node.bases else ""
        return f"Class `{node.name}({', '.join(shown)})`{bases}" if shown else f"Class `{node.name}`{bases}"
    result = code(node.returns) if node.returns else "Any"
    if entry.is_property:
        return f"Property of type `{result}`"
    kind = "Class method " if "classmethod" in map(ast.unparse, node.decorator_list) else ""
    return f"{kind}`{node.name}({', '.join(shown)}) -> {result}`"


def describe(entry: Entry) -> list[str]:
    """The blocks of Markdown for one `entry`."""
    title = ".".join(entry.name.split(".")[-2:]) if entry.is_member else entry.name
    blocks = [f"{'####' if entry.is_member else '###'} `{title}`", signature(entry)]
    types = {name: f" (`{code(annotation)}`)" for name, annotation, _ in entry.parameters if annotation}
    for heading, text in entry.sections.items():
        if heading in LISTS:
            listed = (f"- `{name}`{types.get(name, '')}: {line(own)}" for name, own in items(text).items())
            blocks += [f"**{LISTS[heading]}**", "\n".join(listed)]
        else:
            blocks += [f"**{heading}:** {line(text)}"] if heading else prose(text)
    return blocks


def settings() -> list[str]:
    """The blocks of Markdown for the table of settings."""
    rows = ["| setting | default | meaning |", "| --- | --- | --- |"]
    for key, field in Config.leaves().items():
        default = field.default if isinstance(field.default, str) else json.dumps(field.default)
        rows.append(f"| `{key}` | {cell(f'`{default}`')} | {cell(field.description)} |")
    how = "[Configuration](configuration.md) says how to give them on the command line, in Python or in YAML."
    return ["## Settings", f"{how} A method or a preset may change a default.", "\n".join(rows)]


def page() -> str:
    """The whole text of the reference."""
    blocks = [INTRODUCTION, " · ".join(f"[`{name}`](#{name.replace('.', '')})" for name in PACKAGES)]
    for package in PACKAGES:
        blocks += [f"## `{package}`", *prose(ast.get_docstring(source_of(package)) or "")]
        blocks += [block for entry in entries(package) for block in describe(entry)]
    return "\n\n".join([*blocks, *settings()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
