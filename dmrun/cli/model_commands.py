"""The commands that train and apply a model: train and classify."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dmrun.cli import options
from dmrun.cli.output import print_rows, print_sentences, redirect_stdout_to_stderr
from dmrun.datasets.option_types import ColumnOptions
from dmrun.learning.options import EvaluationOptions
from dmrun.utils.terminal import TerminalProgress

app = typer.Typer()


@app.command()
@options.add_shared_options(*options.VALIDATION_OPTIONS, options.BLEND_TIME_LIMIT)
def train(
    source: options.DatasetArgument,
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    output_path: Annotated[
        Path, options.build_output_option("Model file to write, such as model.dmrun.", "MODEL")
    ],
    classifier: Annotated[
        str, Option(metavar="NAME", help="A name from `dmrun list classifiers`.")
    ] = "blend",
) -> None:
    """Tune and train a classifier, and save the model.

    `dmrun classify MODEL NEW` and dmrun.load_model use the saved model without retraining.
    """
    with TerminalProgress() as progress, redirect_stdout_to_stderr():
        from dmrun.commands.train import train_and_save_model

        sentences = train_and_save_model(
            source, classifier, output_path, column_options, evaluation_options, progress
        )
    print_sentences(sentences)


@app.command()
@options.add_shared_options(*options.VALIDATION_OPTIONS, options.BLEND_TIME_LIMIT)
def classify(
    training_source: Annotated[
        str, Argument(metavar="TRAIN", help="A labelled dataset, or a model from `dmrun train`.")
    ],
    inference_source: Annotated[
        str, Argument(metavar="NEW", help="Rows to classify, with the same features.")
    ],
    column_options: ColumnOptions,
    evaluation_options: EvaluationOptions,
    classifier: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="A built-in classifier, or a custom estimator as FILE:NAME; by default blend.",
        ),
    ] = None,
    raw: options.RawOption = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a probability column p_CLASS for each class.")
    ] = False,
    output_path: options.OutputPathOption = None,
    output_format: options.OutputFormatOption = "table",
) -> None:
    """Classify new rows with a saved or newly trained model.

    Prints each row's number, identifiers and predicted label. --output writes all columns of NEW
    with the predictions. If NEW has the target column, the metric on its rows is reported.
    """
    with TerminalProgress() as progress, redirect_stdout_to_stderr():
        from dmrun.commands.classify import ClassifyRequest, classify_rows

        request = ClassifyRequest(
            training_source=training_source,
            inference_source=inference_source,
            classifier=classifier,
            raw=raw,
            include_probabilities=probabilities,
            output_path=output_path,
        )
        table = classify_rows(request, column_options, evaluation_options, progress)
    rows = zip(*(column.to_pylist() for column in table.columns))
    print_rows(table.column_names, rows, output_format)
