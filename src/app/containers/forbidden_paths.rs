//! The paths of this machine that no mount may expose to an agent.

use std::path::{Path, PathBuf};

use crate::app::control_repo::ControlRepo;
use crate::model::config::Config;
use crate::model::grants::Folder;
use crate::runtime::ForbiddenPath;

const SYSTEM_FOLDERS: [&str; 6] = ["/etc", "/proc", "/sys", "/dev", "/boot", "/usr"];
const KEY_FOLDERS: [&str; 2] = [".ssh", ".docker"];

/// An error names the first of these that a mount exposes.
///
/// `config` is the whole of it, and `project` is `None` for a workspace in the control repo.
pub fn list(
    control: &ControlRepo,
    config: &Config,
    project: Option<&str>,
    env_files: &[PathBuf],
) -> Vec<ForbiddenPath> {
    let mut paths = vec![
        ForbiddenPath::itself("/", "the host's root"),
        ForbiddenPath::with_contents(control.repo.folder(), "the control repo"),
        ForbiddenPath::with_contents(control.repo.git_dir(), "the control repo"),
        ForbiddenPath::with_contents(control.state_dir.root(), "agentlab's own state"),
        ForbiddenPath::with_contents(control.state_dir.host_key(), "the key of the secret store"),
        ForbiddenPath::with_contents("/run", "the engine's socket"),
        ForbiddenPath::with_contents("/var/lib/docker", "other containers' files"),
    ];
    for folder in SYSTEM_FOLDERS {
        paths.push(ForbiddenPath::with_contents(folder, "the host's system"));
    }
    if let Some(home) = dirs::home_dir() {
        paths.push(ForbiddenPath::itself(&home, "your home folder"));
        for folder in KEY_FOLDERS {
            paths.push(ForbiddenPath::with_contents(home.join(folder), "your keys"));
        }
    }
    paths.extend(scratch_folders_above_other_mounts(config));
    // The config is refused if these overlap by name. Here their links are followed too.
    for other in config.folders_of_others(project) {
        let description = format!("{}'s folder {}", other.owner, other.path);
        paths.push(ForbiddenPath::with_contents(other.path, &description));
    }
    for file in env_files {
        let description = "the daemon's --env-file";
        paths.push(ForbiddenPath::with_contents(file, description));
    }
    paths
}

/// An agent could swap a folder in its scratch for a link, which the next mount or copy would
/// follow. So no other mount may be reached through a scratch folder.
fn scratch_folders_above_other_mounts(config: &Config) -> Vec<ForbiddenPath> {
    let mut scratch_folders = Vec::new();
    let mut mounted_folders = Vec::new();
    let mut output_folders = Vec::new();
    let of_agents = config.agents.values().map(|agent| &agent.value.mounts);
    let of_projects = config.projects.values().map(|entry| &entry.value.mounts);
    for mounts in of_agents.chain(of_projects) {
        scratch_folders.extend(mounts.scratch.iter());
        mounted_folders.extend(mounts.intake.iter().chain(&mounts.scratch));
        output_folders.extend(mounts.output.iter());
    }

    let mut forbidden = Vec::new();
    for Folder(scratch) in scratch_folders {
        let scratch = Path::new(scratch);
        let scratch = scratch.canonicalize().unwrap_or_else(|_| scratch.into());
        let mounted_below = mounted_folders
            .iter()
            .find(|folder| is_reached_through(Path::new(&folder.0), &scratch));
        // The host writes into a subfolder of an output folder for each task.
        let written_below = output_folders
            .iter()
            .find(|folder| is_reached_through(&Path::new(&folder.0).join("task"), &scratch));
        if let Some(Folder(other)) = mounted_below.or(written_below) {
            let description = format!("the way to {other}");
            forbidden.push(ForbiddenPath::with_contents(&scratch, &description));
        }
    }
    forbidden
}

fn is_reached_through(path: &Path, real_folder: &Path) -> bool {
    let mut parents = path.ancestors().skip(1);
    parents.any(|parent| parent.canonicalize().is_ok_and(|real| real == real_folder))
}
