//! The person's signing key. agentlab uses only its public half; git and ssh-keygen do the signing.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ssh_key::{Algorithm, PrivateKey, PublicKey};

use crate::base::problem::refuse;
use crate::gate::Chain;
use crate::gate::signers::{Signers, fingerprint};
use crate::git::Repo;
use crate::model::layout::SIGNERS;

/// A git setting for a person whose `user.signingkey` is for something else, such as GPG.
const OWN_SETTING: &str = "agentlab.signingkey";

/// The files in `~/.ssh` where a key is looked for, in order. A new key gets the first name.
const USUAL_NAMES: [&str; 6] = [
    "agentlab_ed25519",
    "id_ed25519_sk",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ecdsa",
    "id_rsa",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Passphrase {
    /// ssh-keygen asks the person for one.
    Ask,
    None,
}

/// The key that this repo's git config names, as git takes it: a path, or `key::` and the key.
pub fn configured(repo: &Repo) -> Option<String> {
    let key = match repo.setting(OWN_SETTING) {
        Some(key) => key,
        None if repo.setting("gpg.format")? == "ssh" => repo.setting("user.signingkey")?,
        None => return None,
    };
    if let Some(in_home) = key.strip_prefix("~/")
        && let Some(home) = dirs::home_dir()
    {
        return Some(home.join(in_home).display().to_string());
    }
    if is_literal(&key) {
        return Some(key);
    }
    Some(repo.folder().join(key).display().to_string())
}

/// The configured key, or else one in `~/.ssh`, provided that the chain would accept it.
pub fn for_approving(repo: &Repo, chain: &Chain) -> Result<String> {
    find_listed(repo, |key| {
        chain.tips().iter().all(|tip| tip.signers.lists(key))
    })
}

/// The quorum of one side of a fork may need a key that the other side does not list.
pub fn for_endorsing(repo: &Repo, chain: &Chain) -> Result<String> {
    find_listed(repo, |key| {
        chain.tips().iter().any(|tip| tip.signers.lists(key))
    })
}

fn find_listed(repo: &Repo, is_listed: impl Fn(&PublicKey) -> bool) -> Result<String> {
    let Some(key) = configured(repo) else {
        for path in usual_paths() {
            if public(&path).is_ok_and(|key| is_listed(&key)) {
                return Ok(path);
            }
        }
        refuse!(
            "there is no signing key for this repo",
            "name one that {SIGNERS} lists: git config {OWN_SETTING} PATH"
        );
    };
    let public = public(&key)?;
    if !is_listed(&public) {
        let fingerprint = fingerprint(&public);
        refuse!(
            "your signing key ({fingerprint}) is not in the approved {SIGNERS}",
            "have a listed signer approve adding it, or name another key: \
             git config {OWN_SETTING} PATH; if every listed key is lost, see \
             `agentlab trust --help`"
        );
    }
    Ok(key)
}

/// The public half of a key that is named as git would take it.
pub fn public(key: &str) -> Result<PublicKey> {
    if is_literal(key) {
        return PublicKey::from_openssh(key.trim_start_matches("key::"))
            .context("git's signing key is not an SSH key");
    }
    let Ok(text) = fs::read_to_string(key) else {
        refuse!(
            "the signing key {key} cannot be read",
            "restore it, or make one with `ssh-keygen -t ed25519 -f {key}`"
        );
    };
    if let Ok(public) = PublicKey::from_openssh(text.trim()) {
        return Ok(public);
    }
    if let Ok(private) = PrivateKey::from_openssh(&text) {
        return Ok(private.public_key().clone());
    }
    if let Ok(beside) = fs::read_to_string(format!("{key}.pub"))
        && let Ok(public) = PublicKey::from_openssh(beside.trim())
    {
        return Ok(public);
    }
    refuse!(
        "{key} is not an SSH key",
        "name a key that ssh-keygen made, or its .pub file"
    )
}

/// The files with which any program of this user could sign an approval, with no person present.
pub fn unprotected(repo: &Repo, signers: &Signers) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    if let Some(key) = configured(repo) {
        files.insert(PathBuf::from(key.strip_suffix(".pub").unwrap_or(&key)));
    }
    if let Some(home) = dirs::home_dir()
        && let Ok(entries) = fs::read_dir(home.join(".ssh"))
    {
        files.extend(entries.flatten().map(|entry| entry.path()));
    }
    files.retain(|path| {
        path.is_file()
            && is_unprotected_private_key(path)
            && public(&path.display().to_string()).is_ok_and(|key| signers.lists(&key))
    });
    files
}

/// Whether the file is a private key that needs neither a passphrase nor a security key.
fn is_unprotected_private_key(path: &Path) -> bool {
    let Ok(text) = fs::read_to_string(path) else {
        return false;
    };
    let Ok(key) = PrivateKey::from_openssh(&text) else {
        // The older PEM formats say in their header whether they are encrypted.
        return text.contains("PRIVATE KEY-----")
            && !text.contains("ENCRYPTED")
            && !text.contains("OPENSSH");
    };
    let is_on_a_device = matches!(
        key.algorithm(),
        Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256
    );
    !key.is_encrypted() && !is_on_a_device
}

/// Where a key is looked for. The first is where one is made.
pub fn usual_paths() -> Vec<String> {
    let Some(home) = dirs::home_dir() else {
        return Vec::new();
    };
    let path_of = |name| home.join(".ssh").join(name).display().to_string();
    USUAL_NAMES.map(path_of).into()
}

pub fn generate(path: &Path, passphrase: Passphrase) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.parent().unwrap_or(path))?;
    #[expect(
        clippy::disallowed_methods,
        reason = "ssh-keygen needs the person's terminal"
    )]
    let mut command = std::process::Command::new("ssh-keygen");
    command
        .args(["-q", "-t", "ed25519", "-C", "agentlab approvals", "-f"])
        .arg(path);
    if passphrase == Passphrase::None {
        command.args(["-N", ""]);
    }
    match command.status() {
        Ok(status) => ensure!(status.success(), "ssh-keygen made no key"),
        Err(error) => refuse!(
            "ssh-keygen could not start: {error}",
            "install OpenSSH's client"
        ),
    }
    Ok(())
}

/// Names the key in this repo's git config, without changing how anything else is signed.
pub fn remember(repo: &Repo, key: &str) -> Result<()> {
    if configured(repo).as_deref() == Some(key) {
        return Ok(());
    }
    let signs_already = [OWN_SETTING, "user.signingkey", "commit.gpgsign"]
        .iter()
        .any(|setting| repo.setting(setting).is_some());
    if signs_already {
        return repo.set(OWN_SETTING, key);
    }
    repo.set("gpg.format", "ssh")?;
    repo.set("user.signingkey", key)
}

/// Whether the setting is the key itself, and not a path.
fn is_literal(key: &str) -> bool {
    key.starts_with("key::") || (key.starts_with("ssh-") && key.contains(' '))
}
