"""Choosing and running a Beam runner for the command line."""

import atexit
import logging
import re
import shutil
import tempfile
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module

from delayed_ops.pipelines.runners.shipping import write_wheel

from delayed_ops import errors

# Beam warns of optional packages as it is imported, and logs each retry of a failed bundle.
# The commands say what went wrong themselves.
logging.disable(logging.CRITICAL)
warnings.simplefilter("ignore")

import apache_beam as beam  # noqa: E402
from apache_beam.options.pipeline_options import (  # noqa: E402
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    StandardOptions,
    TestOptions,
)

# It needs no network, and passes elements on without copying them.
LOCAL_RUNNER = "BundleBasedDirectRunner"
# Flink's job server declares these, so the Python SDK learns of them only once it is connected.
_JOB_SERVER_OPTIONS = set(
    """
    allow_non_restored_state attached_mode auto_balance_write_files_sharding_enabled
    auto_watermark_interval checkpoint_timeout_millis checkpointing_interval checkpointing_mode
    disable_metrics enable_stable_input_drain execution_mode_for_batch execution_retry_delay
    externalized_checkpoints_enabled fail_on_checkpointing_errors faster_copy
    file_input_split_max_size_m_b files_to_stage flink_conf_dir
    force_slot_sharing_group force_unaligned_checkpoint_enabled job_check_interval_in_secs
    latency_tracking_interval max_bundle_size max_bundle_time_mills max_parallelism
    min_pause_between_checkpoints num_concurrent_checkpoints number_of_execution_retries
    object_reuse operator_chaining re_iterable_group_by_key_result report_checkpoint_duration
    retain_externalized_checkpoints_on_cancellation savepoint_path shutdown_sources_after_idle_ms
    source_static_split_threshold_mb state_backend state_backend_factory state_backend_storage_path
    unaligned_checkpoint_enabled
    """.split()  # noqa: SIM905
)
# Beam leaves the state cache and Flink's checkpoints off.
_STREAM_DEFAULTS = ["--streaming", "--max_cache_memory_usage_mb=256"]
_FLINK_STREAM_DEFAULTS = [
    "--checkpointing_interval=60000",
    "--max_bundle_size=100000",
    # Each step holds the watermark, and its new timers, until its bundle ends.
    "--max_bundle_time_mills=200",
]
# With any of these, the user has taken charge of what the workers have installed.
_OWN_DEPENDENCIES = {"setup_file", "sdk_container_image", "environment_config"}


class _FlinkOptions(PipelineOptions):
    """One of the job server's, declared here so that a job can set it."""

    @classmethod
    def _add_argparse_args(cls, parser: ArgumentParser) -> None:
        parser.add_argument("--finish_bundle_before_checkpointing", nargs="?", const="true")


def keep_rows_before_watermarks(options: PipelineOptions) -> None:
    """Left to itself, Flink's runner keeps the output of a bundle that a checkpoint ends, and lets
    the watermark pass it. Those rows would be late.

    This is not for Beam's Kafka connector, which ends its input just before `flink stop` takes its
    savepoint: the operator would then have finished by the savepoint.
    """
    flink = options.view_as(_FlinkOptions)
    flink.finish_bundle_before_checkpointing = flink.finish_bundle_before_checkpointing or "true"


def pipeline_options(flags: Sequence[str], streaming: bool = False) -> PipelineOptions:
    """Refuse what Beam would ignore, and name the local engine where no other is asked for."""
    if flags:
        _refuse_unknown(flags)
    options = PipelineOptions(list(flags))
    if streaming:  # Of an option that is given twice, the last counts.
        flink = _FLINK_STREAM_DEFAULTS if is_flink(options) else []
        options = PipelineOptions([*_STREAM_DEFAULTS, *flink, *flags])
    standard = options.view_as(StandardOptions)
    given = options.get_all_options(drop_default=True) if flags else {}
    # Left to itself, DirectRunner first tries to download Prism.
    if (standard.runner or "direct").lower() in ("direct", "directrunner"):
        if given.keys() & {"direct_num_workers", "direct_running_mode"}:
            standard.runner = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
        elif "prism_location" not in given:
            standard.runner = LOCAL_RUNNER
    if streaming or not is_local(options):
        logging.disable(logging.NOTSET)
        logging.getLogger(PipelineOptions.__module__).addFilter(_is_no_false_alarm)
    if _has_remote_workers(options) and not given.keys() & _OWN_DEPENDENCIES:
        _ship_package(options.view_as(SetupOptions))
    return options


def _is_no_false_alarm(record: logging.LogRecord) -> bool:
    """Beam calls the job server's options unparseable, and then passes them on all the same."""
    named = re.match(r"Unparseable argument: --(\w+)", record.getMessage())
    return not (named and named[1] in _JOB_SERVER_OPTIONS)


def is_local(options: PipelineOptions) -> bool:
    return options.view_as(StandardOptions).runner == LOCAL_RUNNER


def is_dataflow(options: PipelineOptions) -> bool:
    return _runner_is(options, "dataflow")


def is_flink(options: PipelineOptions) -> bool:
    """A job server that is named only by its address is taken for Flink's."""
    return _runner_is(options, "flink", "portable")


def is_dry_run(options: PipelineOptions) -> bool:
    return is_dataflow(options) and bool(options.view_as(TestOptions).dry_run)


def require_shared(output: str, options: PipelineOptions) -> None:
    if is_dataflow(options) and "://" not in output:
        raise errors.SettingsError(
            f"--output {output} is local, so Dataflow's workers would write it to disks that are "
            "deleted with them: give a gs:// folder"
        )


def _runner_is(options: PipelineOptions, *families: str) -> bool:
    name = (options.view_as(StandardOptions).runner or "").rpartition(".")[2].lower()
    return name.startswith(families)


def _has_remote_workers(options: PipelineOptions) -> bool:
    in_this_process = options.view_as(PortableOptions).environment_type == "LOOPBACK"
    return _runner_is(options, "dataflow", "flink", "portable", "spark") and not in_this_process


def _ship_package(setup: SetupOptions) -> None:
    folder = tempfile.mkdtemp(prefix="delayed-ops-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # First, as a package with the user's own learner depends on it.
    setup.extra_packages = [write_wheel(folder), *(setup.extra_packages or ())]


def require_google_clients(service: str) -> None:
    try:
        import_module("google.cloud.pubsub")  # Beam's extra brings them all.
    except ImportError:
        raise errors.SettingsError(
            f"{service} needs Google's clients: pip install 'apache-beam[gcp]'"
        ) from None


def new_pipeline(options: PipelineOptions) -> beam.Pipeline:
    if is_dataflow(options):
        require_google_clients("Dataflow")
    try:
        return beam.Pipeline(options=options)
    except (ValueError, ImportError) as error:
        raise errors.SettingsError(f"Beam's options are wrong: {error}") from None


def submit(pipeline: beam.Pipeline) -> None:
    """Leave the job to its cluster."""
    if not _has_remote_workers(pipeline.options):
        raise errors.SettingsError("--detach needs a cluster: this job's workers would end too")
    pipeline.run()


def run_to_end(pipeline: beam.Pipeline) -> None:
    """Raise a worker's error as it was, although runners wrap it or pass only text."""
    try:
        state = pipeline.run(test_runner_api=False).wait_until_finish()
    except Exception as error:
        text = f"{type(error).__module__}.{type(error).__name__}: {error}"
        if ours := re.findall(
            r"delayed_ops\.errors\.(\w+): (.*?)(?: \[while running|$)", text, re.M
        ):
            raise getattr(errors, ours[0][0])(ours[0][1]) from error
        if failed_call := re.search(r"(\[Errno \d+\] .*?)(?: \[while running|$)", text, re.M):
            raise OSError(failed_call[1]) from error  # a full disk, say
        raise
    if is_dry_run(pipeline.options):
        print("The job translates for Dataflow. This was a dry run, so nothing was submitted.")
        raise SystemExit(0)
    if state not in ("DONE", "DRAINED", "UPDATED"):
        raise errors.DelayedOpsError(f"the job ended in the state {state}")


def _refuse_unknown(flags: Sequence[str]) -> None:
    parsers: list[ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    parsers[0].allow_abbrev, takes_value = False, False
    for flag in parsers[0].parse_known_args(flags)[1]:
        is_name = flag.startswith("--")
        if not (flag[2:].partition("=")[0] in _JOB_SERVER_OPTIONS if is_name else takes_value):
            raise errors.SettingsError(f"{flag} is not an option of delayed-ops or of Beam")
        takes_value = is_name and "=" not in flag
