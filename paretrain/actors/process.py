"""Set up a process that holds a model."""


def settle(threads: int | None = None) -> None:
    """Standard error is for our own progress display, not for the library's."""
    import torch
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if threads:
        torch.set_num_threads(threads)
