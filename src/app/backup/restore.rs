//! Brings a backup back, at any path. It overwrites nothing.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use jiff::Timestamp;
use serde::Deserialize;
use tar::Archive;

use super::{BUNDLE_FILE, FORMAT, GIT_EXTRAS, GIT_FOLDER, MANIFEST_FILE, Manifest, STATE_FOLDER};
use crate::app::control_repo::ControlRepo;
use crate::base::problem::{one_line, problem, refuse};
use crate::git::Repo;
use crate::store::{DATABASE_FILE, StateDir};

const MAX_MANIFEST_BYTES: u64 = 4 << 20;

pub struct Restored {
    pub made_at: Timestamp,
    /// The `Runs:` lines that were still to run, and now need a new approval.
    pub stopped_lines: Vec<String>,
    /// Why the working tree could not be filled. The daemon does not need it.
    pub checkout_error: Option<anyhow::Error>,
    /// Why the stored secrets cannot be opened here, if they cannot.
    pub secrets_error: Option<anyhow::Error>,
}

/// `shown` is what messages call the file.
pub fn restore(file: &Path, shown: &str, folder: &Path, now: Timestamp) -> Result<Restored> {
    let manifest = read_manifest(file, shown)?;
    require_whole(file).map_err(|error| {
        problem(
            format!("{shown} is damaged: {}", one_line(&error)),
            "copy it again, or use an earlier backup; nothing was written",
        )
    })?;
    let was_there = folder.exists();
    if was_there && !fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()) {
        let folder = folder.display();
        refuse!(
            "{folder} is not an empty folder",
            "name a new folder; `restore` overwrites nothing"
        );
    }

    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let result = unpack(file, folder, &manifest, now);
    if result.is_err() {
        let _ = fs::remove_dir_all(folder);
        if was_there {
            let _ = fs::create_dir(folder);
        }
    }
    result
}

/// The state folder is put in place last, so that no daemon can start from half of a backup.
fn unpack(file: &Path, folder: &Path, manifest: &Manifest, now: Timestamp) -> Result<Restored> {
    let empty_repo = Repo::init_as(folder, &manifest.repo)?;
    let state_dir = StateDir::of(&empty_repo.name(), empty_repo.git_dir())?;
    if state_dir.folder().exists() {
        let state = state_dir.folder().display();
        refuse!(
            "a repo at that path has its state in {state} already",
            "move that away, or name another folder; `restore` overwrites nothing"
        );
    }
    let scratch = state_dir.private_scratch()?;
    open(file)?.unpack(scratch.path())?;

    let repo = empty_repo.fill_from_bundle(&scratch.path().join(BUNDLE_FILE), &manifest.repo)?;
    for name in GIT_EXTRAS {
        copy_by_name(&scratch.path().join(GIT_FOLDER), repo.git_dir(), name)?;
    }
    let checkout_error = repo.check_out_head().err();

    let unpacked = StateDir::under(scratch.path(), STATE_FOLDER.into());
    let mut control = ControlRepo::open_in(repo, unpacked.clone(), None)?;
    let stopped_lines = stop_what_may_have_run(&mut control, now)?;
    drop(control);
    state_dir.put_in_place(unpacked.folder())?;
    Ok(Restored {
        made_at: manifest.made_at,
        stopped_lines,
        checkout_error,
        secrets_error: state_dir.stored_secrets().err(),
    })
}

/// With a remote, its ledger says what has run since the backup. With none, nothing does, so
/// nothing that is approved so far may begin.
fn stop_what_may_have_run(control: &mut ControlRepo, now: Timestamp) -> Result<Vec<String>> {
    let board = control.board(now)?;
    if control.repo.upstream.is_some() {
        return Ok(Vec::new());
    }
    let chain = &control.chain;
    let database = control.state_dir.create_database()?;
    if board.trunk.halt.is_some() {
        database.set_journal_must_restart(true)?;
    } else {
        database.start_journal(chain.root().commit, chain.last().commit)?;
    }
    let stopped = board.executions.iter().filter(|one| one.has_more_to_run());
    Ok(stopped.map(|one| one.entry.line.clone()).collect())
}

/// Copies a file, or a folder with all that is in it. A name that `from` lacks is skipped.
fn copy_by_name(from: &Path, to: &Path, name: &str) -> Result<()> {
    if !from.join(name).exists() {
        return Ok(());
    }
    for entry in walkdir::WalkDir::new(from.join(name)) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        fs::create_dir_all(copy.parent().unwrap_or(to))?;
        if entry.file_type().is_symlink() {
            std::os::unix::fs::symlink(entry.path().read_link()?, copy)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}

fn open(file: &Path) -> Result<Archive<GzDecoder<File>>> {
    let opened = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(Archive::new(GzDecoder::new(opened)))
}

pub(super) fn is_backup(file: &Path) -> bool {
    open(file).is_ok_and(|archive| manifest_text(archive).is_ok())
}

fn manifest_text(mut archive: Archive<impl Read>) -> Result<Vec<u8>> {
    let first = archive.entries()?.next().context("it is empty")??;
    ensure!(
        first.path()? == Path::new(MANIFEST_FILE),
        "it has no manifest"
    );
    let mut text = Vec::new();
    first.take(MAX_MANIFEST_BYTES).read_to_end(&mut text)?;
    Ok(text)
}

fn read_manifest(file: &Path, shown: &str) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    let text = manifest_text(open(file)?).unwrap_or_default();
    if let Ok(Versioned { format }) = serde_json::from_slice(&text)
        && format > FORMAT
    {
        refuse!(
            "{shown} is a backup in format {format}, from a later agentlab",
            "upgrade agentlab"
        );
    }
    let Ok(manifest) = serde_json::from_slice(&text) else {
        refuse!(
            "{shown} does not begin as a backup does",
            "name a file that `agentlab backup` wrote, as it wrote it; nothing was written"
        );
    };
    Ok(manifest)
}

/// Reads the file to its end, where gzip has the length and the checksum of all of it.
fn require_whole(file: &Path) -> Result<()> {
    let database = Path::new(STATE_FOLDER).join(DATABASE_FILE);
    let mut missing = vec![Path::new(BUNDLE_FILE), &database];
    let mut archive = open(file)?;
    for entry in archive.entries()? {
        let entry = entry?;
        let path = entry.path()?;
        let is_plain = path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_plain, "it has a path that leads out of it");
        missing.retain(|needed| *needed != path);
    }
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    match missing.first() {
        Some(path) => anyhow::bail!("it has no {}", path.display()),
        None => Ok(()),
    }
}
