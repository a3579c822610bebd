//! The packs that the host has sent, kept between runs so that history crosses the pipe only once.
//!
//! The agent can write to these files. Their digests are in memory, where it cannot, so a pack that
//! one task altered never reaches the next.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::AsyncRead;

use crate::paths::in_git_dir;
use crate::{files, git};

pub const PACKS_DIR: &str = "/workspace/.agentlab/packs";
/// Git slows down with many packs. Past this the host sends everything again, as one.
const MAX_FILES: usize = 400;

/// The SHA-256 of each file, by its name.
type Digests = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Default, Serialize, Deserialize)]
pub struct Packs {
    digests: Digests,
    /// The commits whose whole history the packs hold.
    pub commits: Vec<String>,
}

impl Packs {
    /// Takes in a pack that completes the history of these commits.
    pub async fn receive(
        &mut self,
        pack: &mut (impl AsyncRead + Unpin),
        commits: &[&str],
    ) -> Result<()> {
        let hash = index_pack(pack).await?;
        fs::create_dir_all(PACKS_DIR)?;
        for name in [format!("pack-{hash}.pack"), format!("pack-{hash}.idx")] {
            let stored = Path::new(PACKS_DIR).join(&name);
            files::remove(&stored)?;
            fs::hard_link(clones_pack_folder().join(&name), &stored)?;
            self.digests.insert(name.into(), digest(&stored)?);
        }
        self.commits.extend(commits.iter().map(ToString::to_string));
        Ok(())
    }

    /// Whether one more pack would make [`Self::verify`] forget them all.
    pub fn is_full(&self) -> bool {
        self.digests.len() >= MAX_FILES
    }

    /// Forgets and removes every pack, unless the folder holds exactly what the host sent.
    pub fn verify(&mut self) -> Result<()> {
        let is_usable = (1..=MAX_FILES).contains(&self.digests.len())
            && stored_digests().is_ok_and(|stored| stored == self.digests);
        if !is_usable {
            *self = Self::default();
            files::remove(Path::new(PACKS_DIR))?;
        }
        Ok(())
    }
}

/// Makes hard links to the stored packs in the clone, which then needs nothing outside itself.
pub fn link_into_clone() -> Result<()> {
    for stored in files::list(Path::new(PACKS_DIR)).unwrap_or_default() {
        let link = clones_pack_folder().join(stored.file_name().unwrap_or_default());
        if !link.exists() && files::is_plain_file(&stored) {
            files::make_readable(&stored);
            fs::hard_link(stored, link)?;
        }
    }
    Ok(())
}

/// Stores a pack in the clone, and returns the hash in its name.
async fn index_pack(pack: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    // A reverse index is one more file to sync to the disk, and is not kept.
    let settings = ["pack.writeReverseIndex=false"];
    let mut git = git::spawn(git::command(&settings, &["index-pack", "--stdin"]))?;
    let mut stdin = git.stdin.take().context("git has no stdin")?;
    let copied = tokio::io::copy(pack, &mut stdin).await;
    drop(stdin);
    // If both have failed, git's message is the more useful.
    let output = git::wait_for_text(git, "index-pack").await?;
    copied?;
    Ok(output.trim_start_matches("pack").trim().to_owned())
}

fn clones_pack_folder() -> PathBuf {
    in_git_dir("objects/pack")
}

fn stored_digests() -> Result<Digests> {
    let folder = Path::new(PACKS_DIR);
    ensure!(folder.canonicalize()? == folder, "{PACKS_DIR} is a link");
    let mut digests = Digests::new();
    for path in files::list(folder)? {
        let name = path.file_name().unwrap_or_default();
        digests.insert(name.into(), digest(&path)?);
    }
    Ok(digests)
}

fn digest(path: &Path) -> Result<Vec<u8>> {
    ensure!(
        files::is_plain_file(path),
        "{} is not a file",
        path.display()
    );
    let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
    let mut hasher = Sha256::new();
    loop {
        let chunk = file.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hasher.finalize().to_vec());
        }
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
}
