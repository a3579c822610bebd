//! The person's signing key. agentlab uses only its public half; git and ssh-keygen do the signing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ssh_key::{Algorithm, PrivateKey, PublicKey};

use crate::base::problem::{problem, refuse};
use crate::gate::Chain;
use crate::gate::signers::{Signers, fingerprint};
use crate::git::Repo;
use crate::model::layout::SIGNERS;

/// For a person whose `user.signingkey` is for something else, such as GPG.
const OWN_SETTING: &str = "agentlab.signingkey";

/// The key that this repo's git config names, as git takes it: a path, or `key::` and the key itself.
pub fn configured(repo: &Repo) -> Option<String> {
    let gits = || {
        repo.setting("user.signingkey")
            .filter(|_| repo.setting("gpg.format").as_deref() == Some("ssh"))
    };
    let key = repo.setting(OWN_SETTING).or_else(gits)?;
    Some(match (key.strip_prefix("~/"), dirs::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest).display().to_string(),
        _ if is_literal(&key) => key,
        _ => repo.folder().join(key).display().to_string(),
    })
}

/// The configured key, or else one in `~/.ssh`, provided that the chain would accept it.
pub fn for_approving(repo: &Repo, chain: &Chain) -> Result<String> {
    let is_listed = |key: &PublicKey| chain.tips().iter().all(|tip| tip.signers.lists(key));
    let Some(key) = configured(repo) else {
        let found = usual()
            .into_iter()
            .map(|path| path.display().to_string())
            .find(|key| public(key).is_ok_and(|key| is_listed(&key)));
        return found.ok_or_else(|| {
            problem(
                "there is no signing key for this repo",
                format!("name one that {SIGNERS} lists: git config {OWN_SETTING} PATH"),
            )
        });
    };
    let public = public(&key)?;
    if !is_listed(&public) {
        let fingerprint = fingerprint(&public);
        refuse!(
            "your signing key ({fingerprint}) is not in the approved {SIGNERS}",
            "have a listed signer approve adding it, or name another key: git config {OWN_SETTING} PATH; \
             if every listed key is lost, see `agentlab trust --help`"
        );
    }
    Ok(key)
}

pub fn public(key: &str) -> Result<PublicKey> {
    if is_literal(key) {
        return PublicKey::from_openssh(key.trim_start_matches("key::"))
            .context("git's signing key is not an SSH key");
    }
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let Some(text) = read(key) else {
        refuse!(
            "the signing key {key} cannot be read",
            "restore it, or make one with `ssh-keygen -t ed25519 -f {key}`"
        );
    };
    let beside = || PublicKey::from_openssh(read(&format!("{key}.pub"))?.trim()).ok();
    (PublicKey::from_openssh(text.trim()).ok())
        .or_else(|| Some(PrivateKey::from_openssh(&text).ok()?.public_key().clone()))
        .or_else(beside)
        .ok_or_else(|| {
            problem(
                format!("{key} is not an SSH key"),
                "name a key that ssh-keygen made, or its .pub file",
            )
        })
}

/// The files here from which any program of this user could sign an approval, with no person present.
pub fn unprotected(repo: &Repo, signers: &Signers) -> BTreeSet<PathBuf> {
    let named = configured(repo).map(|key| PathBuf::from(key.strip_suffix(".pub").unwrap_or(&key)));
    let in_ssh_folder = dirs::home_dir().and_then(|home| std::fs::read_dir(home.join(".ssh")).ok());
    let in_ssh_folder = in_ssh_folder
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_listed =
        |path: &Path| public(&path.display().to_string()).is_ok_and(|key| signers.lists(&key));
    named
        .into_iter()
        .chain(in_ssh_folder)
        .filter(|path| path.is_file() && is_bare_secret(path) && is_listed(path))
        .collect()
}

/// Whether the file is a private key that needs neither a passphrase nor a security key.
fn is_bare_secret(path: &Path) -> bool {
    let Ok(text) = std::fs::read_to_string(path) else {
        return false;
    };
    match PrivateKey::from_openssh(&text) {
        Ok(key) => {
            let is_on_a_device = matches!(
                key.algorithm(),
                Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256
            );
            !key.is_encrypted() && !is_on_a_device
        }
        // The older PEM formats say in their header whether they are encrypted.
        Err(_) => {
            text.contains("PRIVATE KEY-----")
                && !text.contains("ENCRYPTED")
                && !text.contains("OPENSSH")
        }
    }
}

/// Where a key is looked for, and first of all where one is made.
pub fn usual() -> Vec<PathBuf> {
    let names = [
        "agentlab_ed25519",
        "id_ed25519_sk",
        "id_ecdsa_sk",
        "id_ed25519",
        "id_ecdsa",
        "id_rsa",
    ];
    dirs::home_dir()
        .iter()
        .flat_map(|home| names.map(|name| home.join(".ssh").join(name)))
        .collect()
}

/// With `ask`, ssh-keygen asks for a passphrase.
pub fn generate(path: &Path, ask: bool) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new()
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
    if !ask {
        command.args(["-N", ""]);
    }
    let status = command.status().map_err(|error| {
        problem(
            format!("ssh-keygen could not start: {error}"),
            "install OpenSSH's client",
        )
    })?;
    ensure!(status.success(), "ssh-keygen made no key");
    Ok(())
}

/// Names the key in this repo's git config, without changing how anything else is signed.
pub fn remember(repo: &Repo, key: &str) -> Result<()> {
    if configured(repo).as_deref() == Some(key) {
        return Ok(());
    }
    if [OWN_SETTING, "user.signingkey", "commit.gpgsign"]
        .iter()
        .any(|setting| repo.setting(setting).is_some())
    {
        return repo.set(OWN_SETTING, key);
    }
    repo.set("gpg.format", "ssh")?;
    repo.set("user.signingkey", key)
}

fn is_literal(key: &str) -> bool {
    key.starts_with("key::") || key.starts_with("ssh-") && key.contains(' ')
}
