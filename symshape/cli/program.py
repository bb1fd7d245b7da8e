"""Parses the command line, runs a command, and turns its answer or its error into output."""

import argparse
import io
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

import symshape
from symshape.cli.outcome import Outcome, Status
from symshape.display.text import printable
from symshape.errors import ExportError, InputError, SymshapeError

_EXAMPLES = """examples:
  symshape prove "(n + 7) // 8 * 8 == n" --assume "n % 16 == 0"
  symshape check model.py:Net --shape "b, 3, h, w" --assume "h >= 32" --returns "b, 10"
  symshape trace model.py:Net --shape "b, 3, h, w" --example h=224,w=224 --html report.html
  symshape trace hf:google-bert/bert-base-uncased --shape "input_ids=b, s" --at s=600
  symshape export hf:distilbert/distilgpt2 --shape "input_ids=b, s" -o gpt2.onnx
  symshape explain model.pt2
  symshape forecast model.py:Net sizes.csv --shape "b, 3, h, w"

exit status: 0 yes; 1 refuted or refused; 2 a mistake in the input; 3 a limit left it open"""

# No option looks like this, but a claim or a spec that starts with a minus sign does.
_NEGATED = re.compile(r"-[\w(].*[<>=,]")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="symshape",
        description="Prove facts about sizes, and explain which sizes a model accepts.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"symshape {symshape.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    def repeated(on: argparse.ArgumentParser, flag: str, metavar: str, summary: str) -> None:
        on.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)

    prove = command("prove", "prove or refute a claim about sizes")
    check = command("check", "find the sizes at which a model works, over all its paths")
    trace = command("trace", "trace a model, and report on its guards")
    export = command("export", "write a model as .pt2 or .onnx, and check the file against eager")
    explain = command("explain", "report on a saved trace, a saved environment, .pt2 or .onnx")
    forecast = command("forecast", "count the traces that observed sizes would cost jit")
    prove.add_argument("claim", help='a condition in Python syntax, such as "n // 2 <= n"')
    prove.add_argument("--signed", action="store_true", help="let symbols be negative")
    for on in (check, trace, export, forecast):
        on.add_argument("model", help="package.module:name, file.py:name, or hf:owner/model")
        repeated(on, "--shape", "[NAME=]SPEC[:DTYPE]", 'one tensor argument, as in "b, s:int64"')
        repeated(on, "--arg", "NAME=VALUE", "a constant argument, as a Python literal")
    for on in (prove, check, trace, export, forecast):
        repeated(on, "--assume", "CONDITION", "a precondition; may be repeated")
    for on in (trace, export):
        repeated(on, "--example", "NAME=SIZE,...", "the sizes to trace at")
    export.add_argument("-o", "--output", required=True, metavar="FILE", help=".pt2 or .onnx")
    repeated(check, "--example", "NAME=SIZE,...", "the sizes to start from; they may crash")
    repeated(check, "--returns", "[NAME=]SPEC", "the shape that one tensor of the result must have")
    check.add_argument("--budget", type=int, metavar="STEPS", help="default 500000")
    trace.add_argument("--merge-branches", action="store_true", help="one graph for both sides")
    trace.add_argument("--save", metavar="FILE", help="also save the trace")
    explain.add_argument(
        "file", help="from Trace.save, ShapeEnv.save or torch.export.save, or ONNX"
    )
    repeated(explain, "--shape", "[NAME=]SPEC", "for ONNX: another spec for one input")
    repeated(explain, "--assume", "CONDITION", "for ONNX: a precondition, such as past >= 0")
    for on in (trace, explain):
        repeated(on, "--at", "NAME=SIZE,...", "say whether these sizes are accepted, and why not")
    forecast.add_argument("sizes", help="a CSV or JSON Lines file with a column for each name")
    forecast.add_argument("--max-traces", type=int, default=256, metavar="N", help="default 256")
    for on in (prove, check, trace, export, explain, forecast):
        on.add_argument("--json", action="store_true", help="print JSON instead of text")
        on.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    options = _parser().parse_args([f" {w}" if _NEGATED.match(w) else w for w in words])
    try:
        # Whatever a model prints must not end up in the JSON.
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            text, status = _run(options)
    except SymshapeError as error:
        _say("error", error)
        return Status.NO if isinstance(error, ExportError) else Status.MISTAKE
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except Exception:  # Python's own status for this, 1, would read as "refuted"
        traceback.print_exc()
        _say("error", "this is a fault in symshape")
        return Status.FAULT
    return _print(text) or status


def _run(options: argparse.Namespace) -> tuple[str, Status]:
    for path in filter(None, [getattr(options, flag, None) for flag in ("html", "save", "output")]):
        _require_writable(path, options)
    outcome: Outcome = import_module(f"symshape.cli.{options.command}").run(options)
    answer = outcome.answer
    text = json.dumps(answer.as_dict(), indent=2) if options.json else str(answer)
    if options.html:
        answer.save_html(options.html)
    return text, outcome.status


def _require_writable(path: str, options: argparse.Namespace) -> None:
    """Finds the usual slips before the long work, not after it."""
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder) or os.path.isdir(path):
        problem = "it is a folder" if os.path.isdir(path) else f"there is no folder {folder}"
        raise InputError(f"cannot write {path}: {problem}")
    model_file = getattr(options, "model", "").rpartition(":")[0]
    for read in (*[getattr(options, name, "") for name in ("file", "sizes", "model")], model_file):
        if os.path.exists(path) and os.path.exists(read) and os.path.samefile(path, read):
            raise InputError(f"cannot write {path}: it is the input")


def _say(kind: str, message: object) -> None:
    lines = "\n".join(map(printable, str(message).splitlines()))
    print(f"symshape: {kind}: {lines}", file=sys.stderr)


def _print(text: str) -> Status | None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may not have every letter
    try:
        print(text, flush=True)
    except OSError as error:
        # Python would try to flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has had enough
            _say("error", f"cannot print the answer: {error.strerror}")
            return Status.MISTAKE
    return None
