"""The picture that `versions diff` draws."""

from matplotlib.figure import Figure

from stream_cssl.comparing.difference import Difference


def plot(found: Difference, first: str, second: str) -> Figure:
    names = [layer.name for layer in found.layers]
    figure = Figure((max(7, 0.22 * len(names)), 6), layout="constrained")
    similarity, stitching = figure.subplots(2, sharex=True)
    similarity.plot([layer.cka for layer in found.layers], "o-", color="#0072b2")
    similarity.set(ylabel="CKA", ylim=(0, 1.04), title=f"{first} and {second}, on {found.chips:,} chips of the memory")
    stitching.plot([layer.neighbours_kept for layer in found.layers], "o-", color="#d55e00")
    stitching.set(ylabel="Nearest neighbours kept, %", ylim=(0, 104))
    stitching.set_title(f"{second} up to this layer, then {first}", size=10)
    stitching.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", size=9)
    for axes in figure.axes:
        axes.grid(alpha=0.25)
    return figure
