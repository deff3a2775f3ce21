"""Keeps a trainer's own W&B and MLflow logging in its trial's folder, where we read it too."""

from pathlib import Path

from knobsweep.base.sweep.paths import WORK_DIR
from knobsweep.base.sweep.records import Configuration
from knobsweep.launcher.probe import LOCAL_TRACKERS_VARIABLE

# These name things on the team's server.
_OF_THE_SERVER = ("MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID", "MLFLOW_REGISTRY_URI")


def with_local_trackers(
    env: dict[str, str], configuration: Configuration, directory: Path
) -> dict[str, str]:
    """A production run keeps its trackers, and so does a trial whose `workload.env` sets one."""
    if configuration.spec.production:
        return env
    chosen, work_dir = configuration.launch.env, directory.absolute() / WORK_DIR
    local: dict[str, dict[str, str]] = {}
    if "WANDB_MODE" not in chosen:
        mode = "disabled" if env.get("WANDB_MODE") == "disabled" else "offline"
        folder = env["WANDB_DIR"] if "WANDB_DIR" in chosen else str(work_dir)
        local["wandb"] = {"WANDB_MODE": mode, "WANDB_DIR": folder}
    if "MLFLOW_TRACKING_URI" not in chosen:
        uri = (work_dir / "mlruns").as_uri()
        local["mlflow"] = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_ALLOW_FILE_STORE": "true"}
        env = {name: value for name, value in env.items() if name not in _OF_THE_SERVER}
    variables = {name: value for each in local.values() for name, value in each.items()}
    return env | variables | {LOCAL_TRACKERS_VARIABLE: " ".join(local)}
