//! The packs that the host has sent, kept between runs so that history crosses the pipe only once.
//!
//! The agent can write to these files. Their digests are in memory, where it cannot, so a pack that one
//! task altered never reaches the next.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tokio::io::AsyncRead;

use crate::protocol::REPO_DIR;
use crate::{files, git};

pub const PACKS_DIR: &str = "/workspace/.agentlab/packs";
/// Git slows down with many packs. Past this the host sends everything again, as one.
const MAX_FILES: usize = 400;

#[derive(Default)]
pub struct Packs {
    digests: BTreeMap<OsString, Vec<u8>>,
    /// Commits whose whole history the packs hold.
    pub commits: Vec<String>,
}

impl Packs {
    /// Takes in a pack that completes the history of these commits.
    pub async fn receive(
        &mut self,
        pack: &mut (impl AsyncRead + Unpin),
        commits: [&String; 2],
    ) -> Result<()> {
        let mut index_pack = git::start(&["index-pack", "--stdin"])?;
        let sent = tokio::io::copy(
            pack,
            &mut index_pack.stdin.take().context("git has no stdin")?,
        )
        .await;
        let indexed = git::finish(index_pack, "index-pack").await?;
        sent?;
        let hash = indexed.trim_start_matches("pack").trim();
        fs::create_dir_all(PACKS_DIR)?;
        for name in [format!("pack-{hash}.pack"), format!("pack-{hash}.idx")] {
            let stored = Path::new(PACKS_DIR).join(&name);
            files::remove(&stored)?;
            fs::hard_link(in_clone().join(&name), &stored)?;
            self.digests.insert(name.into(), digest(&stored)?);
        }
        self.commits.extend(commits.map(String::clone));
        Ok(())
    }

    /// Forgets everything unless the folder holds exactly what the host sent.
    pub fn verify(&mut self) -> Result<()> {
        let found = || -> Result<BTreeMap<_, _>> {
            anyhow::ensure!(
                fs::canonicalize(PACKS_DIR)? == Path::new(PACKS_DIR),
                "a link leads to it"
            );
            let paths = files::entries(Path::new(PACKS_DIR))?;
            paths
                .iter()
                .map(|path| Ok((path.file_name().unwrap_or_default().into(), digest(path)?)))
                .collect()
        };
        if self.digests.is_empty()
            || self.digests.len() > MAX_FILES
            || found().ok().as_ref() != Some(&self.digests)
        {
            *self = Self::default();
            files::remove(Path::new(PACKS_DIR))?;
        }
        Ok(())
    }

    /// Links the stored packs into the clone, which then stands on its own.
    pub fn link_into_clone() -> Result<()> {
        for stored in files::entries(Path::new(PACKS_DIR)).unwrap_or_default() {
            let link = in_clone().join(stored.file_name().unwrap_or_default());
            if !link.exists() && files::is_plain_file(&stored) {
                files::make_readable(&stored);
                fs::hard_link(stored, link)?;
            }
        }
        Ok(())
    }
}

fn in_clone() -> PathBuf {
    Path::new(REPO_DIR).join(".git/objects/pack")
}

fn digest(path: &Path) -> Result<Vec<u8>> {
    anyhow::ensure!(
        fs::symlink_metadata(path)?.is_file(),
        "{} is not a file",
        path.display()
    );
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hasher.finalize().to_vec())
}
