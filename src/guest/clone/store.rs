//! The tags, submodules and LFS content that the host has sent, kept so that each crosses the pipe
//! only once.
//!
//! The agent can write to these files. Their digests are in memory, where it cannot, so what one
//! task altered never reaches the next.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::ctime::{self, Ctime};
use crate::paths::{GIT_LFS_STORAGE, LFS_DIR, STORE_DIR};
use crate::protocol::lfs::{Pointer, PointerHasher};
use crate::protocol::supply::{Stock, Supplies, Supply};
use crate::{files, git, git_dir};

const TAGS_FILE: &str = "packed-refs";
/// Past any of these limits the store is emptied, and the host sends again what is still in use.
const MAX_UNUSED_LFS_BYTES: u64 = 1 << 30;
const MAX_LFS_OBJECTS: usize = 110_000;
const MAX_PACKS_OF_A_SUBMODULE: usize = 200;

#[derive(Default, Serialize, Deserialize)]
pub struct Store {
    pub stock: Stock,
    files: BTreeMap<PathBuf, StoredFile>,
    lfs_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct StoredFile {
    /// Its SHA-256 and its size.
    digest: Pointer,
    /// When it was last known to have that digest.
    #[serde(skip)]
    ctime: Option<Ctime>,
}

impl Store {
    pub async fn receive(
        &mut self,
        supply: Supply,
        bytes: &mut (impl AsyncRead + Unpin),
    ) -> Result<()> {
        let incoming = Path::new(STORE_DIR).join("incoming.pack");
        let digest = save(bytes, &incoming).await?;
        match supply {
            Supply::History { submodule, commit } => {
                self.add_pack(&incoming, &history_folder(&submodule))
                    .await?;
                let commits = self.stock.commits.entry(submodule).or_default();
                commits.push(commit);
            }
            Supply::Tags {
                repo,
                digest,
                packed_refs,
            } => {
                self.stock.tags.remove(&repo);
                self.replace_tags(&incoming, &repo, &packed_refs).await?;
                self.stock.tags.insert(repo, digest);
            }
            Supply::LfsObject { oid } => {
                ensure!(
                    digest.oid == oid,
                    "the content of the LFS object {oid} does not match its hash"
                );
                self.add_lfs_object(&incoming, digest)?;
            }
        }
        Ok(())
    }

    async fn replace_tags(&mut self, pack: &Path, repo: &str, packed_refs: &str) -> Result<()> {
        let folder = tags_folder(repo);
        self.files.retain(|path, _| !path.starts_with(&folder));
        files::remove(&folder)?;
        self.add_pack(pack, &folder).await?;
        files::write(&folder.join(TAGS_FILE), packed_refs)?;
        self.remember(folder.join(TAGS_FILE))
    }

    async fn add_pack(&mut self, pack: &Path, folder: &Path) -> Result<()> {
        // The clone may be absent or broken at this time, and git needs no repo for this.
        let mut command = git::command_in("/", &["pack.writeReverseIndex=false"], &["index-pack"]);
        command.arg(pack);
        let hash = git::wait_for_text(git::spawn(command)?, "index-pack").await?;
        fs::create_dir_all(folder)?;
        for extension in ["pack", "idx"] {
            let stored = folder.join(format!("pack-{hash}.{extension}"));
            fs::rename(pack.with_extension(extension), &stored)?;
            self.remember(stored)?;
        }
        Ok(())
    }

    fn add_lfs_object(&mut self, content: &Path, pointer: Pointer) -> Result<()> {
        let stored = Path::new(LFS_DIR).join(&pointer.oid);
        let for_git_lfs = Path::new(GIT_LFS_STORAGE).join(pointer.path_in_storage());
        for path in [&stored, &for_git_lfs] {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            files::remove(path)?;
        }
        fs::rename(content, &stored)?;
        fs::hard_link(&stored, &for_git_lfs)?;
        for path in [stored, for_git_lfs] {
            let file = StoredFile {
                digest: pointer.clone(),
                ctime: Ctime::of_path(&path),
            };
            self.files.insert(path, file);
        }
        self.lfs_bytes += pointer.size;
        self.stock.lfs_objects.insert(pointer.oid);
        Ok(())
    }

    fn remember(&mut self, path: PathBuf) -> Result<()> {
        let file = StoredFile {
            digest: Pointer::of_content(File::open(&path)?)?,
            ctime: Ctime::of_path(&path),
        };
        self.files.insert(path, file);
        Ok(())
    }

    /// Removes what a guest before this one left, of which nothing is known.
    pub fn remove_if_unknown(&mut self) -> Result<()> {
        if self.files.is_empty() {
            self.clear()?;
        }
        Ok(())
    }

    /// Leaves only what the host sent, or else nothing. Returns whether it all stayed.
    ///
    /// `in_use` is what the last checkout needed.
    pub fn verify(&mut self, run_began: Option<Ctime>, in_use: Option<&Supplies>) -> Result<bool> {
        if self.files.is_empty() {
            self.clear()?;
            return Ok(true);
        }
        let has_outgrown = in_use.is_some_and(|in_use| self.has_outgrown(in_use));
        if !has_outgrown && self.remove_strays().is_ok() && self.check_files(run_began).is_ok() {
            return Ok(true);
        }
        self.clear()?;
        Ok(false)
    }

    fn clear(&mut self) -> Result<()> {
        *self = Self::default();
        files::remove(Path::new(STORE_DIR))
    }

    fn has_outgrown(&self, in_use: &Supplies) -> bool {
        let unused_bytes = self.lfs_bytes.saturating_sub(in_use.lfs_bytes);
        let mut histories = self.stock.commits.values();
        unused_bytes > MAX_UNUSED_LFS_BYTES
            || self.stock.lfs_objects.len() > MAX_LFS_OBJECTS
            || histories.any(|commits| commits.len() > MAX_PACKS_OF_A_SUBMODULE)
    }

    /// Git LFS, if the image has it, adds files of its own.
    fn remove_strays(&self) -> Result<()> {
        let known: HashSet<&Path> = self
            .files
            .keys()
            .flat_map(|path| path.ancestors())
            .collect();
        let mut folders = vec![PathBuf::from(STORE_DIR)];
        while let Some(folder) = folders.pop() {
            ensure!(files::is_folder(&folder), "a folder has been replaced");
            for path in files::list(&folder)? {
                if !known.contains(path.as_path()) {
                    files::remove(&path)?;
                } else if !self.files.contains_key(&path) {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }

    fn check_files(&mut self, run_began: Option<Ctime>) -> Result<()> {
        let trusts_ctimes = ctime::shows_every_write(Path::new(STORE_DIR));
        for (path, file) in &mut self.files {
            ensure!(files::is_plain_file(path), "a file has been replaced");
            files::make_readable(path);
            let ctime = Ctime::of_path(path);
            // A file from the tick in which the run began may have changed without a trace.
            if trusts_ctimes && ctime == file.ctime && ctime < run_began {
                continue;
            }
            let digest = Pointer::of_content(File::open(path)?)?;
            ensure!(digest == file.digest, "a file has been changed");
            file.ctime = ctime;
        }
        Ok(())
    }
}

/// Gives the repo with this git folder the history that is stored for a submodule's path.
pub fn install_history(submodule: &str, git_dir: &Path) -> Result<()> {
    link_packs(&history_folder(submodule), git_dir)
}

/// Gives the repo with this git folder the tags that are stored for its path. It must have none.
pub fn install_tags(repo: &str, git_dir: &Path) -> Result<()> {
    let folder = tags_folder(repo);
    link_packs(&folder, git_dir)?;
    let packed_refs = fs::read(folder.join(TAGS_FILE))?;
    files::write(&git_dir.join(git_dir::GIVEN_TAGS_FILE), &packed_refs)?;
    files::write(&git_dir.join("packed-refs"), &packed_refs)
}

/// With hard links, a clone that is kept needs nothing outside itself.
fn link_packs(folder: &Path, git_dir: &Path) -> Result<()> {
    for stored in files::list(folder)? {
        let name = stored.file_name().unwrap_or_default();
        let link = git_dir.join("objects/pack").join(name);
        if name != TAGS_FILE && !link.exists() {
            fs::hard_link(&stored, link)?;
        }
    }
    Ok(())
}

fn history_folder(submodule: &str) -> PathBuf {
    folder_of(submodule).join("history")
}

fn tags_folder(repo: &str) -> PathBuf {
    folder_of(repo).join("tags")
}

/// The name is a hash of the repo's path, since one submodule's path may be within another's.
fn folder_of(repo: &str) -> PathBuf {
    let mut hasher = PointerHasher::default();
    hasher.update(repo.as_bytes());
    Path::new(STORE_DIR).join(hasher.finish().oid)
}

/// Writes all of a stream to a new file, and returns its digest.
async fn save(bytes: &mut (impl AsyncRead + Unpin), path: &Path) -> Result<Pointer> {
    let failure = || format!("cannot write {}", path.display());
    fs::create_dir_all(STORE_DIR).with_context(failure)?;
    files::remove(path)?;
    let mut file = File::create(path).with_context(failure)?;
    let mut hasher = PointerHasher::default();
    let mut chunk = vec![0; 64 << 10];
    loop {
        let length = bytes.read(&mut chunk).await?;
        if length == 0 {
            return Ok(hasher.finish());
        }
        hasher.update(&chunk[..length]);
        file.write_all(&chunk[..length]).with_context(failure)?;
    }
}
