"""What `train` and `tune` print."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from densefit.cli.options import OutputOptions
from densefit.cli.terminal import print_facts, print_json, print_line, print_scores
from densefit.cli.text import print_notes, replace_parameters
from densefit.formatting import format_count, format_number
from densefit.report.evaluation import Evaluation

if TYPE_CHECKING:
    from densefit.workflows.search import Candidate
    from densefit.workflows.table_run import TrainingResult
    from densefit.workflows.train_images import ImageResult, Images
    from densefit.workflows.training_table import TableSummary

_MAX_CANDIDATE_COUNT = 10


@dataclass
class TableOutput:
    options: OutputOptions
    _early_notes: Sequence[str] = field(default=(), init=False)

    def print_start(self, table: TableSummary, diagnostics: Sequence[str]) -> None:
        if not self.options.as_json:
            print_facts(table.list_facts())
        print_notes(*diagnostics)
        self._early_notes = diagnostics

    def print_result(
        self, result: TrainingResult, leaderboard: list[Candidate] | None = None
    ) -> None:
        path = result.model_path
        if self.options.as_json:
            print_json(_describe_run(result, leaderboard) | {"model": path and str(path)})
        else:
            if leaderboard is not None:
                _print_leaderboard(leaderboard, "Log loss" if result.table.class_names else "RMSE")
            print_line()
            print_scores(result.evaluation)
            _print_known_entities(result)
            print_line()
            rows = format_count(result.trained_row_count, "row")
            trained = f"Trained {'again on all' if result.is_refitted else 'on'} {rows}"
            saved = "Not saved: pass -o MODEL" if path is None else f"Saved as {path}"
            print_line(f"{trained}; {result.seconds:.1f} s in all. {saved}")
        print_notes(*result.diagnostics[len(self._early_notes) :])
        write_requested_report(result.evaluation, self.options)


def _print_known_entities(result: TrainingResult) -> None:
    if (known := result.known_entities) is None:
        return
    if result.table.class_names:
        scores = f"accuracy {known.score:.2%}, log loss {format_number(known.loss)}"
    else:
        scores = f"RMSE {format_number(known.loss)}, R² {known.score:.4f}"
    rows, column = format_count(known.rows, "other row"), result.table.split.column
    print_line(f"On {rows} of groups of {column} that it trained on: {scores}.")


def _describe_run(result: TrainingResult, leaderboard: list[Candidate] | None) -> dict[str, object]:
    table = result.table
    return {
        "rows": table.row_count,
        "rows_without_target": table.unlabelled_row_count,
        "task": table.task,
        "targets": table.target_names,
        "classes": table.class_names,
        "columns": table.column_kinds,
        "ignored": {name: replace_parameters(reason) for name, reason in table.ignored.items()},
        "split": {"kind": table.split.unit_name, "column": table.split.column},
        "notes": list(map(replace_parameters, result.evaluation.diagnostics)),
        **({"streamed": True} if table.is_streamed else {}),
        **({} if leaderboard is None else {"leaderboard": leaderboard}),
        "evaluation": result.evaluation.get_score_table(),
        **({} if result.known_entities is None else {"known_groups": result.known_entities}),
        "trained_rows": result.trained_row_count,
        "complete": result.is_complete,
        "seconds": result.seconds,
    }


def _print_leaderboard(leaderboard: list[Candidate], loss_title: str) -> None:
    rows = [["Rank", loss_title, "One network", "Layers", "Rate", "Dropout", "Epochs", ""]]
    for rank, candidate in enumerate(leaderboard, 1):
        if rank <= _MAX_CANDIDATE_COUNT or candidate.number == 0:
            rows.append([str(rank), *_format_candidate(candidate)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pruned_count = sum(candidate.status == "pruned" for candidate in leaderboard)
    print_line()
    print_line(
        f"{format_count(len(leaderboard), 'candidate')}, {pruned_count:,} stopped early", "bold"
    )
    for *cells, note in rows:
        print_line("  ".join(["", *map(str.rjust, cells, widths[:-1], strict=True), note]).rstrip())
    print_line(
        "These losses selected the settings, so the best one is optimistically biased.", "dim"
    )


def _format_candidate(candidate: Candidate) -> list[str]:
    settings, losses = candidate.settings, (candidate.loss, candidate.screening_loss)
    factors = settings.rate_factor, settings.dropout_factor, settings.epochs_factor
    notes = ["the defaults"] * (candidate.number == 0)
    notes += [candidate.status] * (candidate.status != "finished")
    return [
        *("" if loss is None else f"{loss:#.4g}" for loss in losses),
        ",".join(map(str, settings.hidden_layer_sizes)),
        *(f"{factor:.2f}x" for factor in factors),
        ", ".join(notes),
    ]


def print_image_result(result: ImageResult, images: Images, options: OutputOptions) -> None:
    row_count, sizes, path = len(images.training.labels), result.network.sizes, result.model_path
    scores = result.evaluation.get_score_table()
    if options.as_json:
        summary = {"rows": row_count, "sizes": sizes, "evaluation": scores}
        run = {"complete": result.is_complete, "seconds": result.seconds}
        print_json(summary | run | {"model": path and str(path)})
    else:
        shape, accuracy = "-".join(map(str, sizes)), scores.scores[0].model["accuracy"]
        print_line(f"Trained a {shape} network on {row_count:,} images in {result.seconds:.2f} s")
        print_line(f"Test accuracy: {accuracy:.2%} of {scores.rows:,} images")
        if path is not None:
            print_line(f"Saved as {path}, for pixels from 0 to {images.max_pixel}")
    print_notes(*result.diagnostics)
    write_requested_report(result.evaluation, options)


def write_requested_report(evaluation: Evaluation, options: OutputOptions) -> None:
    if options.report is not None:
        from densefit.report.page import write_report

        facts = [(title, replace_parameters(fact)) for title, fact in evaluation.facts]
        notes = tuple(map(replace_parameters, evaluation.diagnostics))
        write_report(replace(evaluation, facts=facts, diagnostics=notes), options.report)
