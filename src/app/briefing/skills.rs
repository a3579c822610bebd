//! The skills that an agent is granted. They are instructions and code, so they come from the approval.

use anyhow::Result;

use crate::gate::Approved;
use crate::git::{File, Mode, Repo};
use crate::model::config::Config;
use crate::model::layout::SKILLS;
use crate::model::names::{RepoPath, Sha};
use crate::model::skill::SkillFile;

/// For all of one agent's together. They cross the pipe in one frame with the briefing.
const MAX_BYTES: usize = 2 << 20;

/// The inner error is why the agent cannot have them.
pub fn find(
    repo: &Repo,
    tree: Sha,
    config: &Config,
    agent: &str,
) -> Result<Result<Vec<File>, String>> {
    let mut files = Vec::new();
    for skill in config
        .agent(agent)
        .iter()
        .flat_map(|agent| agent.skills.iter())
    {
        let own = repo.files(tree, &format!("{SKILLS}/{skill}"))?;
        let path = format!("{SKILLS}/{skill}/SKILL.md");
        let Some(main) = own.iter().find(|file| *file.path == *path) else {
            return Ok(Err(format!(
                "{agent} is granted the skill `{skill}`, and the approved commit has no {path}; commit it, and approve"
            )));
        };
        if let Some(link) = own.iter().find(|file| !file.entry.is_regular()) {
            return Ok(Err(format!(
                "{} is a link, and a skill holds only files; replace it, and approve",
                link.path
            )));
        }
        if let Err(fault) = repo.parse(main.entry.id, crate::model::skill::check)? {
            return Ok(Err(format!("{}, and approve", fault.at(&path))));
        }
        files.extend(own);
    }
    let size = files
        .iter()
        .map(|file| repo.size(file.entry.id))
        .sum::<Result<usize>>()?;
    Ok(match size > MAX_BYTES {
        true => Err(format!(
            "{agent}'s skills are {} KiB, over the limit of {} KiB; put large files in the image",
            size >> 10,
            MAX_BYTES >> 10
        )),
        false => Ok(files),
    })
}

pub fn load(repo: &Repo, approval: &Approved, agent: &str) -> Result<Vec<SkillFile>> {
    let read = |File { path, entry, .. }| {
        let mut bytes = repo.blob(entry.id)?;
        // The CLIs pass over one that has a byte order mark or a blank line before its front matter.
        if RepoPath::file_name(&path) == "SKILL.md"
            && let Ok(text) = crate::model::decode(&bytes)
        {
            bytes = text.trim_start().into();
        }
        Ok(SkillFile {
            path,
            bytes,
            is_executable: entry.mode == Mode::Executable,
        })
    };
    find(repo, approval.tree, &approval.config, agent)?
        .map_err(anyhow::Error::msg)?
        .into_iter()
        .map(read)
        .collect()
}
