"""The `pltree` command's entry point."""

from pltree.signals import catch_signals, watch_signals


def run() -> None:
    catch_signals()
    watch_signals()
    from pltree.cli import main  # which takes long enough for an early Ctrl-C

    catch_signals()  # again, since Polars has put in a handler of its own
    main(prog_name="pltree")


if __name__ == "__main__":
    run()
