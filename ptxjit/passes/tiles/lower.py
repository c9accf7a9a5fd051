"""The passes that leave a kernel with no tiles, in order. They need its block to be a fact."""

from __future__ import annotations

from functools import partial

from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import Function
from ptxjit.passes.running import Pass, run_passes
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.tiles.buffers import TooLarge, place_buffers
from ptxjit.passes.tiles.distribution import distribute_tiles
from ptxjit.passes.tiles.hopper.rings import choose_stage_count
from ptxjit.passes.tiles.hopper.roles import add_producer, count_only_users_threads
from ptxjit.passes.tiles.hopper.turns import take_turns
from ptxjit.passes.tiles.ordering import order_accesses
from ptxjit.passes.tiles.products.multiply import multiply_tiles
from ptxjit.passes.tiles.products.pipeline import pipeline_loads
from ptxjit.passes.tiles.products.splitting import split_deep_products
from ptxjit.passes.tiles.transfers import split_runs
from ptxjit.passes.tiles.widening import widen_block
from ptxjit.passes.tiles.windows import describe_windows
from ptxjit.types import int32


def tile_passes(is_sanitized: bool = False) -> list[Pass]:
    return [
        *(order_accesses, describe_windows),
        *([] if is_sanitized else [widen_block, add_producer, simplify]),
        *(split_deep_products, simplify, pipeline_loads, multiply_tiles, simplify),
        *(distribute_tiles, choose_stage_count),
        partial(place_buffers, is_static=is_sanitized),
        *([split_runs] if is_sanitized else [take_turns, count_only_users_threads, take_grid]),
    ]


def lower_tiles(function: Function, is_sanitized: bool = False) -> None:
    """Loads are planned before other needs for shared memory are known, and give way to them."""
    passes, untouched = tile_passes(is_sanitized), function.copy()
    try:
        run_passes(function, *passes)
    except TooLarge:
        vars(function).update(vars(untouched))
        text = "No tile is loaded ahead: there is too little shared memory."
        function.remark("pipeline loads", False, text)
        run_passes(
            function, *(each for each in passes if each not in (add_producer, pipeline_loads))
        )


def take_grid(function: Function) -> None:
    """Adds the parameters that a kernel with its own geometry must have, unless it has them."""
    if function.geometry.takes_grid and function.entry.params[-1].attr != "gridDim.z":
        for axis in "xyz":
            Builder(function.entry).add_param(function.entry, int32, f"gridDim.{axis}")
        signature = function.signature
        function.signature = signature._replace(args=(*signature.args, *[int32] * 3))
