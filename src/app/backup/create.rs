//! Writes a backup, while a daemon may be running.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use tar::Header;
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::restore::is_backup;
use super::{BUNDLE_FILE, FORMAT, GIT_EXTRAS, GIT_FOLDER, MANIFEST_FILE, Manifest, STATE_FOLDER};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{problem, refuse};
use crate::store::DATABASE_FILE;

/// The file appears whole or not at all, and only its owner can read it.
pub fn write_file(control: &ControlRepo, path: &Path, now: Timestamp) -> Result<()> {
    let shown = path.display();
    if path.exists() && !is_backup(path) {
        refuse!(
            "{shown} exists, and is not a backup",
            "name a new file, such as agentlab.tar.gz"
        );
    }
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    if !folder.is_dir() {
        let folder = folder.display();
        refuse!(
            "the folder {folder} does not exist",
            "create it, or name a file in another"
        );
    }
    let draft = NamedTempFile::new_in(folder).map_err(|error| {
        problem(
            format!("cannot write {shown}: {}", error.kind()),
            "name a file in a folder that you can write",
        )
    })?;
    write(control, draft.as_file(), now)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok(())
}

pub fn write(control: &ControlRepo, output: impl Write, now: Timestamp) -> Result<()> {
    let state_dir = &control.state_dir;
    if control.database.is_none() {
        refuse!(
            "this machine stores nothing for this repo",
            "run this where the daemon runs"
        );
    }
    // The database goes first. The repo then has every approval that the journal names, and a
    // ledger that is at least as new.
    let scratch = state_dir.private_scratch()?;
    let database = scratch.path().join(DATABASE_FILE);
    state_dir.copy_database(&database)?;
    let bundle = scratch.path().join(BUNDLE_FILE);
    let setup = control.repo.setup()?;
    control.repo.write_bundle(&bundle, &setup)?;

    let compressed = GzEncoder::new(BufWriter::new(output), Compression::fast());
    let mut archive = Archive {
        builder: tar::Builder::new(compressed),
        host_key: &state_dir.host_key(),
    };
    archive.add_manifest(&Manifest {
        format: FORMAT,
        made_at: now,
        repo: setup,
    })?;
    archive.add_file(&bundle, Path::new(BUNDLE_FILE))?;
    archive.add_file(&database, &Path::new(STATE_FOLDER).join(DATABASE_FILE))?;
    for name in state_dir.names_to_back_up()? {
        archive.add_all(state_dir.folder(), &name, STATE_FOLDER)?;
    }
    for name in GIT_EXTRAS {
        archive.add_all(control.repo.git_dir(), Path::new(name), GIT_FOLDER)?;
    }
    archive.builder.into_inner()?.finish()?.flush()?;
    Ok(())
}

struct Archive<'a, W: Write> {
    builder: tar::Builder<W>,
    /// It is left out wherever it is kept.
    host_key: &'a Path,
}

impl<W: Write> Archive<'_, W> {
    fn add_manifest(&mut self, manifest: &Manifest) -> Result<()> {
        let json = serde_json::to_vec_pretty(manifest)?;
        let mut header = Header::new_gnu();
        header.set_size(json.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(manifest.made_at.as_second().unsigned_abs());
        Ok(self
            .builder
            .append_data(&mut header, MANIFEST_FILE, &*json)?)
    }

    /// Adds a file or a folder of `base` to a folder of the archive.
    fn add_all(&mut self, base: &Path, name: &Path, to: &str) -> Result<()> {
        let host_key = self.host_key.canonicalize().ok();
        for entry in WalkDir::new(base.join(name)) {
            let added = entry.map_err(io::Error::from).and_then(|entry| {
                let path = entry.path();
                let name = Path::new(to).join(path.strip_prefix(base).unwrap_or(path));
                // What is to be backed up may itself be a link, as to another disk, and is followed.
                if entry.depth() > 0 && entry.file_type().is_symlink() {
                    self.add_link(path, &name)?;
                } else if path.is_file() && Some(path.canonicalize()?) != host_key {
                    self.add_file(path, &name)?;
                }
                Ok(())
            });
            // The daemon may have removed it since it was listed.
            if let Err(error) = added
                && error.kind() != ErrorKind::NotFound
            {
                let folder = base.join(name);
                return Err(error).context(format!("cannot back up {}", folder.display()));
            }
        }
        Ok(())
    }

    fn add_link(&mut self, path: &Path, name: &Path) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata(&path.symlink_metadata()?);
        self.builder
            .append_link(&mut header, name, path.read_link()?)
    }

    /// The entry has the length that the file had when it was opened, even if it is being written.
    fn add_file(&mut self, path: &Path, name: &Path) -> io::Result<()> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut header = Header::new_gnu();
        header.set_metadata(&metadata);
        let content = file.chain(io::repeat(0)).take(metadata.len());
        self.builder.append_data(&mut header, name, content)
    }
}
