//! Takes in a pack from a workspace. Nothing of it joins the repo until all of it has been checked.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use git2::{ObjectType, Odb, OdbLookupFlags, Oid};
use tempfile::TempDir;

use super::gc_retry::with_gc_retry;
use super::program::{git, run};
use super::reword::{Redact, Reworded};
use super::{Repo, oid};
use crate::base::fail_points;
use crate::model::names::Sha;

pub const MAX_PACK: u64 = 512 << 20;
const MAX_OBJECT_BYTES: usize = 100 << 20;
const MAX_COMMITS: usize = 1000;
/// As in `git fetch`, a smaller pack is unpacked, since every pack slows every lookup.
const MIN_OBJECTS_IN_PACK: usize = 100;
const MAX_LOOSE_BYTES: usize = 1 << 20;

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
    pub fn inbox(&self) -> PathBuf {
        self.0.path().join("pack/incoming.pack")
    }

    fn folder(&self) -> Result<&str> {
        let folder = self.0.path().to_str();
        folder.context("the repo's path is not UTF-8")
    }
}

/// What a pack claims to hold, and the rules for the text of its commits.
pub struct IncomingWork<'a> {
    /// The commit that the run began on.
    pub start: Sha,
    /// Trunk's head at that time.
    pub trunk: Sha,
    pub head: Sha,
    /// It is given the message of each new commit, and may refuse the whole pack.
    pub check_message: fn(&str) -> Result<()>,
    pub redact: Redact<'a>,
}

#[derive(Default)]
struct PackSize {
    objects: usize,
    largest_object: usize,
}

impl Repo {
    /// Keeps the pack if it is sound, is within the limits, and leads from the start to the head.
    ///
    /// Returns what stands for the head in the repo, which is another commit if any had to be
    /// [reworded](Reworded).
    pub fn import(&self, quarantine: &Quarantine, work: &IncomingWork<'_>) -> Result<Sha> {
        let hash = self.index_pack(quarantine)?;
        let incoming = Odb::new()?;
        incoming.add_disk_alternate(quarantine.folder()?)?;
        let size = measure(&incoming)?;
        ensure!(
            size.largest_object <= MAX_OBJECT_BYTES,
            "a file of {} MiB is over the limit of {} MiB",
            size.largest_object >> 20,
            MAX_OBJECT_BYTES >> 20
        );

        // Only this second handle sees the quarantined objects.
        let with_pack = Self::open(&self.folder)?;
        let visible_objects = with_pack.git.odb()?;
        visible_objects.add_disk_alternate(quarantine.folder()?)?;
        let commits = with_pack.check_commits(work)?;
        let reworded = Reworded::new(&with_pack, &commits, work.redact)?;
        let head = reworded.id_for(work.head);
        if size.objects == 0 && head == work.head {
            return Ok(head);
        }

        let _fail_point = fail_points::around("import");
        let stored = self.git.odb()?;
        let keeps_pack =
            size.objects >= MIN_OBJECTS_IN_PACK || size.largest_object > MAX_LOOSE_BYTES;
        if keeps_pack {
            self.take_pack(quarantine, &hash)?;
            stored.refresh()?;
        }
        let mut unpacker = Unpacker {
            repo: &with_pack,
            from: &incoming,
            to: &stored,
            copied: HashSet::new(),
        };
        for commit in commits {
            if let Some(text) = reworded.text_for(commit) {
                if !keeps_pack {
                    unpacker.copy(oid(with_pack.tree_of(commit)?))?;
                }
                with_gc_retry(|| stored.write(ObjectType::Commit, text.as_bytes()))?;
            } else if !keeps_pack {
                unpacker.copy(oid(commit))?;
            }
        }
        Ok(head)
    }

    /// Keeps a pack that agentlab made, if it is sound and the repo has all that it refers to.
    pub(super) fn take_whole_pack(&self, quarantine: &Quarantine) -> Result<()> {
        let hash = self.index_pack(quarantine)?;
        self.take_pack(quarantine, &hash)?;
        Ok(self.git.odb()?.refresh()?)
    }

    /// Writes the pack's index beside it, and returns the hash that git names it by.
    fn index_pack(&self, quarantine: &Quarantine) -> Result<String> {
        let pack = quarantine.inbox();
        ensure!(
            pack.metadata()?.len() <= MAX_PACK,
            "the work is over {} MiB, packed",
            MAX_PACK >> 20
        );
        let mut command = git(&self.folder);
        // Most packs are unpacked and thrown away. One that is kept is synced then.
        command.args(["-c", "core.fsync=none"]);
        command.args(["-c", "pack.writeReverseIndex=false"]);
        // --strict runs fsck, and also proves that everything the objects refer to exists.
        command.args(["index-pack", "--strict"]).arg(pack);
        run(&mut command).map_err(|error| anyhow!("git refused the pack: {error}"))
    }

    /// Returns the new commits, parents first.
    fn check_commits(&self, work: &IncomingWork<'_>) -> Result<Vec<Sha>> {
        ensure!(
            self.has_commit(work.head) && self.contains(work.head, work.start)?,
            "the commits do not descend from the run's start"
        );
        let commits = self.commits(work.head, &[work.start, work.trunk])?;
        ensure!(
            commits.len() <= MAX_COMMITS,
            "there are more than {MAX_COMMITS} commits"
        );
        for id in &commits {
            (work.check_message)(&self.commit(*id)?.message)?;
        }
        // The comparison fails if the tree unfolds into too many paths, or is nested too deep.
        self.changes(self.tree_of(work.start)?, self.tree_of(work.head)?)?;
        Ok(commits)
    }

    fn take_pack(&self, quarantine: &Quarantine, hash: &str) -> Result<()> {
        let pack = quarantine.inbox();
        let index = pack.with_extension("idx");
        // The pack's permissions follow the umask, and those that git gave the index do not.
        let mut permissions = pack.metadata()?.permissions();
        permissions.set_readonly(true);
        // The index goes last, since git takes a pack to be there as soon as its index is.
        for (file, extension) in [(pack, "pack"), (index, "idx")] {
            fs::set_permissions(&file, permissions.clone())?;
            fs::File::open(&file)?.sync_all()?;
            let name = format!("objects/pack/pack-{hash}.{extension}");
            fs::rename(file, self.git_dir.join(name))?;
        }
        Ok(())
    }
}

fn measure(objects: &Odb<'_>) -> Result<PackSize> {
    let mut size = PackSize::default();
    objects.foreach(|id| {
        let bytes = match objects.read_header(*id) {
            Ok((bytes, _kind)) => bytes,
            Err(_) => usize::MAX,
        };
        size.objects += 1;
        size.largest_object = size.largest_object.max(bytes);
        true
    })?;
    Ok(size)
}

/// Copies objects out of the quarantine, as loose ones.
struct Unpacker<'a> {
    repo: &'a Repo,
    from: &'a Odb<'a>,
    to: &'a Odb<'a>,
    copied: HashSet<Oid>,
}

impl Unpacker<'_> {
    /// Copies an object after all that it names, so that a crash leaves none with a part missing.
    fn copy(&mut self, id: Oid) -> Result<()> {
        if !self.from.exists_ext(id, OdbLookupFlags::NO_REFRESH) || !self.copied.insert(id) {
            return Ok(());
        }
        let object = self.repo.git.find_object(id, None)?;
        if let Some(tree) = object.as_tree() {
            for entry in tree {
                self.copy(entry.id())?;
            }
        } else if let Some(commit) = object.as_commit() {
            for parent in commit.parent_ids() {
                self.copy(parent)?;
            }
            self.copy(commit.tree_id())?;
        }
        let raw = self.from.read(id)?;
        with_gc_retry(|| self.to.write(raw.kind(), raw.data()))?;
        Ok(())
    }
}
