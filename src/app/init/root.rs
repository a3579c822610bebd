//! Choosing the key, and signing and pinning the root commit with it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use ssh_key::PublicKey;

use super::files::Origin;
use super::target::InitTarget;
use crate::app::{signing_key, trust};
use crate::base::problem::problem;
use crate::gate::Chain;
use crate::gate::signers::Signers;
use crate::git::Repo;
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;
use crate::store::{Pin, StateDir};

/// Given the name of a git setting that is missing and a default, returns the value to set.
pub type ChooseSetting<'a> = &'a dyn Fn(&str, &str) -> Result<String>;

pub struct SigningKey {
    /// A path, or the key itself, as git takes it.
    pub name: String,
    /// It has yet to be made.
    pub is_new: bool,
}

/// The key that was named, or else the one that git's config names, or else one in `~/.ssh`.
pub fn choose_key(target: &InitTarget, named: Option<&Path>) -> Result<SigningKey> {
    let existing = match named {
        Some(path) => Some(std::path::absolute(path)?.display().to_string()),
        None => existing_key(target),
    };
    let public = existing.as_deref().map(signing_key::public).transpose()?;
    if let Some(signers) = target.read(SIGNERS)? {
        require_listed(&signers, public.as_ref())?;
    }
    if let Some(name) = existing {
        return Ok(SigningKey {
            name,
            is_new: false,
        });
    }
    let name = signing_key::usual_paths()
        .into_iter()
        .next()
        .context("there is no home folder to make a key in; pass --key")?;
    Ok(SigningKey { name, is_new: true })
}

fn existing_key(target: &InitTarget) -> Option<String> {
    let configured = target.repo.as_ref().and_then(signing_key::configured);
    let mut usual = signing_key::usual_paths().into_iter();
    configured.or_else(|| usual.find(|path| Path::new(path).exists()))
}

/// A list of signers that is there already is kept, so it must have the person's key.
fn require_listed(signers_file: &[u8], key: Option<&PublicKey>) -> Result<()> {
    let signers = Signers::parse(signers_file)
        .map_err(|fault| problem(fault.at(SIGNERS), "mend it, or remove it to get a new one"))?;
    if key.is_some_and(|key| signers.lists(key)) {
        return Ok(());
    }
    let fact = match signers.unusable.first() {
        Some(fault) => fault.at(SIGNERS),
        None => format!("{SIGNERS} does not list your key"),
    };
    let hint = "pass a key that it lists with --key, or add yours to it";
    Err(problem(fact, hint))
}

/// Commits the files as a signed root, moves trunk to it, and pins it.
pub fn commit(
    target: InitTarget,
    files: &BTreeMap<String, Origin>,
    key: &str,
    choose_setting: ChooseSetting<'_>,
) -> Result<Sha> {
    let repo = match target.repo {
        Some(repo) => repo,
        None => {
            let repo = Repo::init(&target.folder)?;
            repo.name_first_branch(&target.trunk)?;
            repo
        }
    };
    if !repo.has_identity() {
        let user = std::env::var("USER").unwrap_or_else(|_| "operator".into());
        repo.set("user.name", &choose_setting("user.name", &user)?)?;
        let email = format!("{user}@localhost");
        repo.set("user.email", &choose_setting("user.email", &email)?)?;
    }
    let signers = new_signers_file(&repo, key)?;
    let mut contents = BTreeMap::new();
    let mut uncommitted = Vec::new();
    for (path, origin) in files {
        let bytes = match origin {
            Origin::Committed => continue,
            Origin::Uncommitted => {
                uncommitted.push(path.as_str());
                repo.working_file(path)?
            }
            Origin::Template(_) if path == SIGNERS => signers.clone().into(),
            Origin::Template(text) => text.clone().into(),
        };
        contents.insert(path, bytes);
    }
    let base = target.head.map(|head| repo.tree_of(head)).transpose()?;
    let tree = repo.tree_with(base, &contents)?;
    let parents = target.head.as_slice();
    let root = repo.commit_as_person(tree, parents, "Set up agentlab\n", Some(key))?;

    // Trunk moves only once it is known that the commit can be a root, and can be pinned.
    let chain = Chain::new(&repo, root)?;
    let database = StateDir::of(&repo.name(), repo.git_dir())?.create_database()?;
    trust::require_quorums_kept(&repo, &database, &chain)?;
    if !uncommitted.is_empty() {
        repo.stage(&uncommitted)?;
    }
    repo.fast_forward(&target.trunk, target.head, root)?;
    if repo.default_branch() != target.trunk {
        repo.set(Repo::TRUNK_SETTING, &target.trunk)?;
    }
    signing_key::remember(&repo, key)?;
    let pin = Pin {
        root,
        trunk: target.trunk,
        remote: None,
    };
    trust::pin_afresh(&database, &pin, root)?;
    Ok(root)
}

fn new_signers_file(repo: &Repo, key: &str) -> Result<String> {
    let mut public = signing_key::public(key)?;
    public.set_comment("");
    let email = repo
        .setting("user.email")
        .unwrap_or_else(|| "operator".into())
        .replace(char::is_whitespace, "");
    Ok(format!(
        "# Who may approve, in ssh-keygen's format: an email, then a public key.\n{email} {}\n",
        public.to_openssh()?.trim()
    ))
}
