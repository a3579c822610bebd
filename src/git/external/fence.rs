//! The addresses from which a project's submodules and LFS content must not be fetched.
//!
//! The host fetches with its own credentials, which open every client's repo and the control repo.

use std::path::{Path, PathBuf};

use anyhow::Result;
use percent_encoding::percent_decode_str;

use super::{cannot_have, without_credentials};
use crate::base::text;
use crate::git::Repo;
use crate::git::program::{git, run_with_input};
use crate::model::config::Config;

/// For the control repo it refuses nothing.
#[derive(Default)]
pub struct Fence {
    /// Each place, and what it is.
    closed: Vec<(Place, &'static str)>,
    /// A project that is on a server has no business with this machine's folders.
    refuses_folders: bool,
}

/// What the ways to write one repo's address have in common.
#[derive(PartialEq)]
enum Place {
    Folder(PathBuf),
    /// Its path there. The host is left out, since one server may have many names.
    OnServer(PathBuf),
}

impl Fence {
    /// `config` is the one that the runs in `repo` see.
    pub fn around(repo: &Repo, config: &Config) -> Result<Self> {
        let Some(project) = &config.scope else {
            return Ok(Self::default());
        };
        let mut closed = Vec::new();
        for url in &project.off_limits.urls {
            closed.push((Place::of(url), "a project that this one may not see"));
        }
        // Two servers may each have a repo at one path.
        let own_place = Place::of(&repo.url_of("origin").unwrap_or_default());
        closed.retain(|(place, _)| *place != own_place);

        // A mirror's folder is inside the control repo's git folder.
        let control = Repo::open(repo.folder.parent().unwrap_or(&repo.folder))?;
        for folder in [&control.folder, &control.git_dir] {
            closed.push((Place::of_folder(folder), "the control repo"));
        }
        for name in control.git.remotes()?.iter_bytes() {
            if let Some(url) = control.url_of(&String::from_utf8_lossy(name)) {
                closed.push((Place::of(&url), "the control repo"));
            }
        }
        Ok(Self {
            closed,
            refuses_folders: matches!(own_place, Place::OnServer(_)),
        })
    }

    /// Fails unless the content of this path may come from `url`.
    pub fn require_open(&self, path: &Path, url: &str) -> Result<()> {
        let place = Place::of(url);
        let mut closed = self.closed.iter();
        let what = match closed.find(|(other, _)| place.is_within(other)) {
            Some((_, what)) => what,
            None if self.refuses_folders && matches!(place, Place::Folder(_)) => {
                "a folder of this machine"
            }
            None => return Ok(()),
        };
        let url = without_credentials(url);
        let fact = format!(
            "would be fetched from {}, which is {what}",
            text::line(&url)
        );
        let fix = "have the project's owner change that address";
        Err(cannot_have(path, &fact, fix))
    }

    /// As [`Self::require_open`], for each server that an `.lfsconfig` names.
    pub fn require_open_servers(&self, repo: &Repo, path: &Path, lfsconfig: &[u8]) -> Result<()> {
        if self.closed.is_empty() {
            return Ok(());
        }
        let mut command = git(&repo.folder);
        command.args(["config", "--includes", "--null", "--list", "--file=-"]);
        let settings = run_with_input(&mut command, &String::from_utf8_lossy(lfsconfig))?;
        for setting in settings.split('\0') {
            if let Some((key, url)) = setting.split_once('\n')
                && key.ends_with("url")
            {
                self.require_open(path, url)?;
            }
        }
        Ok(())
    }
}

impl Place {
    fn of(url: &str) -> Self {
        let decode = |path: &str| percent_decode_str(path).decode_utf8_lossy().into_owned();
        if let Some((scheme, rest)) = url.split_once("://") {
            let path = decode(rest.find('/').map_or("", |slash| &rest[slash..]));
            if scheme.eq_ignore_ascii_case("file") {
                return Self::of_folder(Path::new(&path));
            }
            return Self::on_server(&path);
        }
        match url.rsplit_once(':') {
            Some((host, path)) if !host.contains('/') => Self::on_server(path),
            _ => Self::of_folder(Path::new(url)),
        }
    }

    /// Git also tries a folder's name with `.git` after it.
    fn of_folder(folder: &Path) -> Self {
        let with_suffix = || folder.with_added_extension("git").canonicalize();
        let real = folder.canonicalize().or_else(|_| with_suffix());
        let mut real = real.unwrap_or_else(|_| folder.into());
        if real.ends_with(".git") {
            real.pop();
        }
        Self::Folder(real)
    }

    fn on_server(path: &str) -> Self {
        let path = path.split(['?', '#']).next().unwrap_or_default();
        let mut parts = PathBuf::new();
        for part in path.to_lowercase().split('/') {
            match part.trim_end_matches(".git") {
                "" | "." | "~" => {}
                ".." => drop(parts.pop()),
                name => parts.push(name),
            }
        }
        Self::OnServer(parts)
    }

    fn is_within(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder(own), Self::Folder(other)) => own.starts_with(other),
            (Self::OnServer(own), Self::OnServer(other)) => {
                own == other || own.starts_with(other.join("info/lfs"))
            }
            _ => false,
        }
    }
}
