//! Tar files for the engine, made from blobs. `git archive` would drop and rewrite files under `.gitattributes`.

use std::ffi::OsStr;
use std::io::Seek;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tar::{EntryType, Header};

use crate::git::{Mode, Repo};
use crate::model::config::User;
use crate::model::names::Sha;

/// It is written to a temporary file, because a tree may be larger than memory.
pub struct Archive {
    builder: tar::Builder<std::fs::File>,
    owner: User,
}

impl Archive {
    pub const ROOT: User = User { uid: 0, gid: 0 };

    pub fn new(owner: User) -> Result<Self> {
        Ok(Self {
            builder: tar::Builder::new(tempfile::tempfile()?),
            owner,
        })
    }

    pub fn add_file(&mut self, path: impl AsRef<Path>, mode: u32, bytes: &[u8]) -> Result<()> {
        Ok(self.builder.append_data(
            &mut self.header(EntryType::Regular, mode, bytes.len()),
            path,
            bytes,
        )?)
    }

    /// Adds the files of a tree that `wanted` accepts.
    pub async fn with_tree(
        mut self,
        repo: PathBuf,
        tree: Sha,
        wanted: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Self> {
        tokio::task::spawn_blocking(move || {
            let repo = Repo::open(&repo)?;
            let mut folders = std::collections::HashSet::from([PathBuf::new()]);
            for file in repo
                .files(tree, "")?
                .into_iter()
                .filter(|file| wanted(&file.path))
            {
                let path = &file.exact_path;
                // The engine would make a missing folder root's.
                let parents: Vec<&Path> = path
                    .ancestors()
                    .skip(usize::from(file.entry.mode != Mode::Submodule))
                    .collect();
                for folder in parents
                    .into_iter()
                    .rev()
                    .filter(|folder| folders.insert(folder.into()))
                {
                    self.builder.append_data(
                        &mut self.header(EntryType::Directory, 0o755, 0),
                        folder,
                        std::io::empty(),
                    )?;
                }
                match file.entry.mode {
                    Mode::File => self.add_file(path, 0o644, &repo.blob(file.entry.id)?)?,
                    Mode::Executable => self.add_file(path, 0o755, &repo.blob(file.entry.id)?)?,
                    Mode::Symlink => {
                        let mut header = self.header(EntryType::Symlink, 0o777, 0);
                        self.builder.append_link(
                            &mut header,
                            path,
                            OsStr::from_bytes(&repo.blob(file.entry.id)?),
                        )?;
                    }
                    Mode::Submodule | Mode::Folder => {}
                }
            }
            Ok(self)
        })
        .await?
    }

    pub fn into_stream(self) -> Result<tokio_util::io::ReaderStream<tokio::fs::File>> {
        let mut file = self.builder.into_inner()?;
        file.rewind()?;
        Ok(tokio_util::io::ReaderStream::with_capacity(
            file.into(),
            256 << 10,
        ))
    }

    fn header(&self, kind: EntryType, mode: u32, size: usize) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(self.owner.uid.into());
        header.set_gid(self.owner.gid.into());
        // As a checkout would: tools such as rsync take an unchanged size and time for an unchanged file.
        header.set_mtime(crate::base::clock::now().as_second().unsigned_abs());
        header
    }
}
