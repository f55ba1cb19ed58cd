"""`densefit inspect`: what a model file holds."""

from densefit.cli import options


def inspect(model: options.ModelFile, as_json: options.AsJson = False) -> None:
    """Show a model's inputs, targets, size and scores."""
    from densefit.cli import terminal
    from densefit.workflows.description import describe_model, read_model_file

    description = describe_model(read_model_file(model))
    if as_json:
        terminal.print_json(description)
        return
    terminal.print_facts(description.list_facts())
    if description.evaluation is not None:
        terminal.print_line()
        terminal.print_scores(description.evaluation)
