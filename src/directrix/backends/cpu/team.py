"""The thread pool.

Workers are Python threads parked inside native code. Each thread has a range of a kernel's tasks, so it meets the same
data from one kernel to the next, and takes from the others' ranges when its own is done. The caller works too, and
waits only for tasks that have been claimed: a worker that is asleep, descheduled or lost to a fork delays nothing. A
caller that finds the team busy does its kernel alone. Workers spin briefly, then sleep on one of CPython's own locks,
which need no GIL and exist on every platform.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
from typing import Any

import numpy as np

from ..memory import aligned_bytes
from .jit import Library
from .target import CpuTarget

# A team is an array of int64, with whatever is written separately on a cache line of its own.
_LINE = 16
_SHARE, _SIZE, _ACQUIRE, _RELEASE, _NAP, _YIELD = range(6)
_BUSY, _DONE = _LINE, 2 * _LINE
_EPOCH, _KERNEL, _ARGUMENTS, _TASKS = range(3 * _LINE, 3 * _LINE + 4)
_MEMBERS = 4 * _LINE
_REMAINING, _END, _ASLEEP, _LOCK = range(4)
_SPINS = 16_000  # About half a millisecond.
_SPINS_PER_YIELD = 128


def source(target: CpuTarget) -> str:
    is_x86 = target.traits.architecture == "x86_64"
    intrinsic, operand = ("llvm.x86.sse2.pause", "") if is_x86 else ("llvm.aarch64.isb", "i32 15")
    pause = f"call void @{intrinsic}({operand})"

    def at(base: str, position: int) -> str:
        return f"getelementptr i64, ptr %{base}, i64 {position}"

    def member(name: str, number: str) -> str:
        return f"""%{name}.all = {at("team", _MEMBERS)}
  %{name} = getelementptr [{_LINE} x i64], ptr %{name}.all, i64 %{number}
  %{name}.end = {at(name, _END)}
  %{name}.asleep = {at(name, _ASLEEP)}
  %{name}.lock = {at(name, _LOCK)}"""

    slots = {"size": _SIZE, "acquire": _ACQUIRE, "release": _RELEASE, "nap": _NAP, "busy": _BUSY, "done": _DONE}
    slots |= {"epoch": _EPOCH, "kernel": _KERNEL, "arguments": _ARGUMENTS, "tasks": _TASKS, "yield": _YIELD}
    fields = "\n  ".join(f"%team.{name} = {at('team', position)}" for name, position in slots.items())
    fields += "\n  %size = load i64, ptr %team.size\n  %acquire = load ptr, ptr %team.acquire"
    return f"""
declare void @{intrinsic}({operand[:3]})

; Runs tasks until none is left, from the range of member `me` onward.
define internal void @drain(ptr %team, i64 %me) nounwind {{
entry:
  {fields}
  br label %look
look:
  %turn = phi i64 [0, %entry], [%turn, %claim], [%turn, %run], [%turn.next, %exhausted]
  %finished = phi i64 [0, %entry], [%finished, %claim], [%finished.next, %run], [%finished, %exhausted]
  %unwrapped = add i64 %me, %turn
  %wraps = icmp uge i64 %unwrapped, %size
  %wrapped = sub i64 %unwrapped, %size
  %number = select i1 %wraps, i64 %wrapped, i64 %unwrapped
  {member("owner", "number")}
  %remaining = load atomic i64, ptr %owner monotonic, align 8
  %any = icmp sgt i64 %remaining, 0
  br i1 %any, label %claim, label %exhausted
claim:
  %fewer = sub i64 %remaining, 1
  %attempt = cmpxchg ptr %owner, i64 %remaining, i64 %fewer acquire monotonic
  %won = extractvalue {{i64, i1}} %attempt, 1
  br i1 %won, label %run, label %look
run:
  ; Read only after the claim, which keeps the job from ending.
  %end = load i64, ptr %owner.end
  %kernel = load ptr, ptr %team.kernel
  %arguments = load ptr, ptr %team.arguments
  %tasks = load i64, ptr %team.tasks
  %task = sub i64 %end, %remaining
  call void %kernel(ptr %arguments, i64 %task, i64 %tasks, i64 %me)
  %finished.next = add i64 %finished, 1
  br label %look
exhausted:
  %turn.next = add i64 %turn, 1
  %more = icmp ult i64 %turn.next, %size
  br i1 %more, label %look, label %report
report:
  atomicrmw add ptr %team.done, i64 %finished release
  ret void
}}

; Returns when `kernel` has run for each of `tasks`. It is also told the number of the member that runs it.
define void @share(ptr %team, ptr %kernel, ptr %arguments, i64 %tasks) nounwind {{
entry:
  {fields}
  %several = icmp sgt i64 %tasks, 1
  br i1 %several, label %enlist, label %alone
enlist:
  %attempt = cmpxchg ptr %team.busy, i64 0, i64 1 acquire monotonic
  %won = extractvalue {{i64, i1}} %attempt, 1
  br i1 %won, label %post, label %alone
alone:
  call void %kernel(ptr %arguments, i64 0, i64 1, i64 0)
  ret void
post:
  store ptr %kernel, ptr %team.kernel
  store ptr %arguments, ptr %team.arguments
  store i64 %tasks, ptr %team.tasks
  store atomic i64 0, ptr %team.done monotonic, align 8
  br label %deal
deal:
  %dealt = phi i64 [0, %post], [%dealt.next, %deal]
  %start = phi i64 [0, %post], [%end, %deal]
  %dealt.next = add i64 %dealt, 1
  %scaled = mul i64 %dealt.next, %tasks
  %end = udiv i64 %scaled, %size
  %count = sub i64 %end, %start
  {member("owner", "dealt")}
  store i64 %end, ptr %owner.end
  store atomic i64 %count, ptr %owner release, align 8
  %more = icmp ult i64 %dealt.next, %size
  br i1 %more, label %deal, label %announce
announce:
  atomicrmw add ptr %team.epoch, i64 1 seq_cst
  br label %check
check:
  %checked = phi i64 [1, %announce], [%checked.next, %next]
  {member("worker", "checked")}
  %asleep = load atomic i64, ptr %worker.asleep seq_cst, align 8
  %seems.asleep = icmp ne i64 %asleep, 0
  br i1 %seems.asleep, label %nudge, label %next
nudge:
  %was = atomicrmw xchg ptr %worker.asleep, i64 0 seq_cst
  %is.asleep = icmp ne i64 %was, 0
  br i1 %is.asleep, label %wake, label %next
wake:
  %release = load ptr, ptr %team.release
  %lock = load ptr, ptr %worker.lock
  call void %release(ptr %lock)
  br label %next
next:
  %checked.next = add i64 %checked, 1
  %others = icmp ult i64 %checked.next, %size
  br i1 %others, label %check, label %help
help:
  call void @drain(ptr %team, i64 0)
  br label %wait
wait:
  %spins = phi i64 [0, %help], [%spins.next, %spin], [%spins, %doze]
  %done = load atomic i64, ptr %team.done acquire, align 8
  %complete = icmp eq i64 %done, %tasks
  br i1 %complete, label %leave, label %spin
spin:
  {pause}
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, {_SPINS}
  br i1 %patient, label %wait, label %doze
doze:
  %nap = load ptr, ptr %team.nap
  call i32 %acquire(ptr %nap, i64 20, i32 0)
  br label %wait
leave:
  store atomic i64 0, ptr %team.busy release, align 8
  ret void
}}

; The life of member `me`.
define void @serve(ptr %team, i64 %me) nounwind {{
entry:
  {fields}
  {member("self", "me")}
  br label %work
work:
  %seen = load atomic i64, ptr %team.epoch acquire, align 8
  call void @drain(ptr %team, i64 %me)
  br label %watch
watch:
  %spins = phi i64 [0, %work], [%spins.next, %linger]
  %epoch = load atomic i64, ptr %team.epoch monotonic, align 8
  %news = icmp ne i64 %epoch, %seen
  br i1 %news, label %work, label %spin
spin:
  {pause}
  %phase = urem i64 %spins, {_SPINS_PER_YIELD}
  %due = icmp eq i64 %phase, {_SPINS_PER_YIELD - 1}
  br i1 %due, label %offer, label %linger
offer:
  ; On a shared core, it is better to be descheduled now than while holding a task.
  %yield = load ptr, ptr %team.yield
  call void %yield()
  br label %linger
linger:
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, {_SPINS}
  br i1 %patient, label %watch, label %retire
retire:
  store atomic i64 1, ptr %self.asleep seq_cst, align 8
  %latest = load atomic i64, ptr %team.epoch seq_cst, align 8
  %missed = icmp ne i64 %latest, %seen
  br i1 %missed, label %retract, label %sleep
retract:
  ; If the caller took the flag first, it releases the lock, which must be taken again.
  %flag = atomicrmw xchg ptr %self.asleep, i64 0 seq_cst
  %unnoticed = icmp ne i64 %flag, 0
  br i1 %unnoticed, label %work, label %sleep
sleep:
  %lock = load ptr, ptr %self.lock
  call i32 %acquire(ptr %lock, i64 -1, i32 0)
  br label %work
}}
"""


if sys.platform == "win32":
    _yield_core = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_core = ctypes.CDLL(None).sched_yield


def _address(function: Any) -> Any:
    return ctypes.cast(function, ctypes.c_void_p).value


def _held_lock() -> int:
    lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
    return lock


class Team:
    """`size` threads, counting the caller. A team lasts as long as the process."""

    def __init__(self, size: int, image: bytes) -> None:
        self.size, self._library = size, Library([image], ["share", "serve"])
        self._state = aligned_bytes(8 * (_MEMBERS + size * _LINE)).view(np.int64)
        self.address = self._state.ctypes.data
        self._lock, self.is_running = threading.Lock(), False
        # Workers outlive the interpreter's shutdown, so their code and state must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._lock, self.is_running = threading.Lock(), False

    def start(self) -> None:
        with self._lock:
            if self.is_running:
                return
            state, (share, serve) = self._state, self._library.addresses
            state[:] = 0
            state[_SHARE], state[_SIZE], state[_NAP] = share, self.size, _held_lock()
            state[_ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock_timed)
            state[_YIELD] = _address(_yield_core)
            state[_RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
            work = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(serve)
            for member in range(1, self.size):
                state[_MEMBERS + member * _LINE + _LOCK] = _held_lock()
                # Where no more threads are allowed, the others take this one's share.
                with contextlib.suppress(RuntimeError):
                    threading.Thread(target=work, args=(self.address, member), name="directrix", daemon=True).start()
            self.is_running = True
