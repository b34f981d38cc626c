"""Serves a function over the line protocol of the `command` kind."""

import asyncio
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from .messages import Answer, Ask, Failure, Offer, Progress, Request

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Planner = TypeVar("Planner", bound=Callable[..., Any])

# The role's `concurrency` is the real limit: threads start only as they are needed.
MOST_THREADS = 100_000


class Agent(Generic[Parameters, Result]):
    """A function that can also be served."""

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        self.function = function
        self.planner: Callable[..., Any] = lambda: [Offer("execute")]

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self.function(*args, **kwargs)

    def plan(self, planner: Planner) -> Planner:
        """Marks the function that lists the agent's offers, the best first, for a role with `plans: true`."""
        self.planner = planner
        return planner

    def serve(self) -> NoReturn:
        """Answers requests until the replica closes the input."""
        _Server(_Callee(self.function), _Callee(self.planner)).run()


def agent(function: Callable[Parameters, Result]) -> Agent[Parameters, Result]:
    """Each parameter gets the context's field of its name, as its annotated type. A `Request` gets the request."""
    return Agent(function)


class _Callee:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, hints = function, get_type_hints(function, include_extras=True)
        self.is_async = inspect.iscoroutinefunction(function)
        parameters = inspect.signature(function).parameters
        self.takes_all = any(it.kind is it.VAR_KEYWORD for it in parameters.values())
        named = [it for it in parameters.values() if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)]
        self.wants_request = [it.name for it in named if hints.get(it.name) is Request]
        self.fields: list[tuple[inspect.Parameter, TypeAdapter[Any]]] = [
            (it, TypeAdapter(hints.get(it.name, Any))) for it in named if it.name not in self.wants_request
        ]
        self.requests = TypeAdapter(Request)

    def __call__(self, line: dict[str, Any]) -> Any:
        context = line["context"]
        arguments = dict(context) if self.takes_all else {}
        for parameter, adapter in self.fields:
            name = parameter.name
            if name in context:
                try:
                    arguments[name] = adapter.validate_python(context[name])
                except ValidationError as error:
                    faults = (f"`{'.'.join(map(str, (name, *it['loc'])))}`: {it['msg']}" for it in error.errors()[:5])
                    raise Failure("input_refused", "; ".join(faults)) from None
            elif parameter.default is parameter.empty:
                raise Failure("input_refused", f"the function needs `{name}`, which the context lacks")
        return self.function(**arguments | {name: self.requests.validate_python(line) for name in self.wants_request})


class _Server:
    def __init__(self, execute: _Callee, plan: _Callee) -> None:
        self.execute, self.plan = execute, plan
        # Whatever the function or its children print or read must not touch the protocol.
        sys.stdout.flush()
        self.lines, self.replies, self.lock = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def run(self) -> NoReturn:
        asyncio.run(self.serve())
        sys.exit()

    async def serve(self) -> None:
        loop, pool = asyncio.get_running_loop(), ThreadPoolExecutor(MOST_THREADS)

        def read() -> None:
            for line in map(from_json, self.lines):
                callee = self.plan if "plan" in line else self.execute
                if callee.is_async:
                    asyncio.run_coroutine_threadsafe(self.answer_async(callee, line), loop)
                else:
                    pool.submit(self.answer, callee, line)

        await asyncio.to_thread(read)

    def answer(self, callee: _Callee, line: dict[str, Any]) -> None:
        try:
            self.reply(line, _fields_of(callee(line)))
        except BaseException as error:  # noqa: BLE001 - every request gets a reply
            self.reply(line, _failure_of(error))

    async def answer_async(self, callee: _Callee, line: dict[str, Any]) -> None:
        try:
            self.reply(line, _fields_of(await callee(line)))
        except BaseException as error:  # noqa: BLE001 - every request gets a reply
            self.reply(line, _failure_of(error))

    def reply(self, line: dict[str, Any], fields: dict[str, Any]) -> None:
        text = to_json({"id": line["id"]} | fields) + b"\n"
        with self.lock:
            self.replies.write(text)
            self.replies.flush()


def _fields_of(result: object) -> dict[str, Any]:
    if isinstance(result, Ask):
        ask = dict(vars(result))
        return {"state": ask.pop("state"), "usage": ask.pop("usage"), "ask": ask}
    return vars(result) if isinstance(result, Answer | Progress) else {"output": result}


def _failure_of(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Failure):
        return {"failure": error.mode, "detail": error.detail, "usage": error.usage}
    traceback.print_exception(error)
    return {"failure": "ERR_AGENT_CRASHED", "detail": repr(error)}
