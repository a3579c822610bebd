//! Takes in a pack from a workspace. Nothing of it joins the repo until all of it has been checked.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use git2::{ObjectType, Odb, OdbLookupFlags, Oid};
use tempfile::TempDir;

use super::program::{complaint, git};
use super::races::despite_gc;
use super::reword::Reworded;
use super::{Repo, oid};
use crate::model::names::Sha;
use crate::store::mask::Mask;

pub const MAX_PACK: u64 = 512 << 20;
const MAX_OBJECT: usize = 100 << 20;
const MAX_COMMITS: usize = 1000;
/// As in `git fetch`, a pack of fewer objects is not kept as one, since every pack slows every lookup.
const WORTH_A_PACK: usize = 100;
const MAX_LOOSE: usize = 1 << 20;

/// A folder beside the repo's objects, where git does not look.
pub struct Quarantine(TempDir);

impl Quarantine {
    pub fn new(git_dir: &Path) -> Result<Self> {
        // `git gc` removes what a crash leaves under this prefix.
        let folder = tempfile::Builder::new()
            .prefix("tmp_objdir-agentlab-")
            .tempdir_in(git_dir.join("objects"))?;
        fs::create_dir(folder.path().join("pack"))?;
        Ok(Self(folder))
    }

    /// Where to write the pack as it arrives.
    pub fn inbox(&self) -> std::path::PathBuf {
        self.0.path().join("incoming")
    }
}

impl Repo {
    /// Keeps the pack if it is sound, within limits, and leads from `start` to `head`.
    ///
    /// `vet` sees the message of each new commit, and may refuse it. Returns what stands for `head` in the
    /// repo, which is another commit if any had to be [reworded](Reworded).
    pub fn import(
        &self,
        quarantine: &Quarantine,
        start: Sha,
        trunk: Sha,
        head: Sha,
        vet: impl Fn(&str) -> Result<()>,
        mask: &Mask,
    ) -> Result<Sha> {
        let folder = quarantine.0.path();
        ensure!(
            fs::metadata(quarantine.inbox())?.len() <= MAX_PACK,
            "the work is over {} MiB, packed",
            MAX_PACK >> 20
        );
        // --strict is fsck, and also proves that everything the objects refer to exists.
        let indexed = git(&self.folder)
            .args(["index-pack", "--stdin", "--strict"])
            .env("GIT_OBJECT_DIRECTORY", folder)
            .env(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                serde_json::to_string(&self.common.join("objects"))?,
            )
            .stdin(fs::File::open(quarantine.inbox())?)
            .stdout(Stdio::null())
            .output()?;
        ensure!(
            indexed.status.success(),
            "git refused the pack: {}",
            complaint(&indexed.stderr)
        );

        let folder_name = folder.to_str().context("the repo's path is not UTF-8")?;
        let incoming = Odb::new()?;
        incoming.add_disk_alternate(folder_name)?;
        let (mut objects, mut largest) = (0, 0);
        incoming.foreach(|id| {
            objects += 1;
            largest = incoming
                .read_header(*id)
                .map_or(usize::MAX, |(size, _)| size.max(largest));
            true
        })?;
        ensure!(
            largest <= MAX_OBJECT,
            "a file of {} MiB is over the limit of {} MiB",
            largest >> 20,
            MAX_OBJECT >> 20
        );

        let trial = Self::open(&self.folder)?;
        trial.git.odb()?.add_disk_alternate(folder_name)?;
        ensure!(
            trial.git.find_commit(oid(head)).is_ok() && trial.contains(head, start)?,
            "the commits do not descend from the run's start"
        );
        let commits = trial.commits(head, &[start, trunk])?;
        ensure!(
            commits.len() <= MAX_COMMITS,
            "there are more than {MAX_COMMITS} commits"
        );
        commits
            .iter()
            .try_for_each(|id| vet(&trial.commit(*id)?.message))?;
        trial.changes(trial.tree_of(start)?, trial.tree_of(head)?)?;

        let reworded = Reworded::new(&trial, &commits, mask)?;
        if objects == 0 && reworded.id_for(head) == head {
            return Ok(head);
        }
        let _effect = crate::base::fail_points::around("import");
        let stored = self.git.odb()?;
        let keeps_pack = objects >= WORTH_A_PACK || largest > MAX_LOOSE;
        if keeps_pack {
            self.take_pack(folder)?;
            stored.refresh()?;
        }
        let mut copied = HashSet::new();
        for commit in commits {
            let text = reworded.text_for(commit);
            if !keeps_pack {
                let wanted = if text.is_some() {
                    trial.tree_of(commit)?
                } else {
                    commit
                };
                trial.unpack(oid(wanted), (&incoming, &stored), &mut copied)?;
            }
            if let Some(text) = text {
                despite_gc(|| stored.write(ObjectType::Commit, text.as_bytes()))?;
            }
        }
        Ok(reworded.id_for(head))
    }

    fn take_pack(&self, folder: &Path) -> Result<()> {
        let mut files: Vec<_> = fs::read_dir(folder.join("pack"))?
            .map(|file| Ok(file?.path()))
            .collect::<Result<_>>()?;
        // The index last: git takes a pack to be there as soon as its index is.
        files.sort_by_key(|path| path.extension().is_some_and(|extension| extension == "idx"));
        for path in files {
            fs::rename(
                &path,
                self.common
                    .join("objects/pack")
                    .join(path.file_name().unwrap_or_default()),
            )?;
        }
        Ok(())
    }

    /// Copies an object after all that it names, so that a crash leaves none with a part missing.
    fn unpack(
        &self,
        id: Oid,
        (from, to): (&Odb<'_>, &Odb<'_>),
        done: &mut HashSet<Oid>,
    ) -> Result<()> {
        if !from.exists_ext(id, OdbLookupFlags::NO_REFRESH) || !done.insert(id) {
            return Ok(());
        }
        let object = self.git.find_object(id, None)?;
        let mut parts: Vec<Oid> = object
            .as_tree()
            .into_iter()
            .flatten()
            .map(|entry| entry.id())
            .collect();
        parts.extend(
            object
                .as_commit()
                .iter()
                .flat_map(|commit| commit.parent_ids().chain([commit.tree_id()])),
        );
        parts
            .into_iter()
            .try_for_each(|part| self.unpack(part, (from, to), done))?;
        let raw = from.read(id)?;
        Ok(despite_gc(|| to.write(raw.kind(), raw.data())).map(drop)?)
    }
}
