//! Sends a guest the tags, submodules and LFS content that a checkout needs and the guest lacks.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;

use super::checkout::start_packing;
use crate::base::problem::one_line;
use crate::base::text;
use crate::git::{ApprovedSources, ExternalContent, LfsFile, Repo, may_have_tags};
use crate::model::names::Sha;
use crate::protocol::supply::{Stock, Submodule, Supplies, Supply, TOP_REPO};
use crate::runtime::Guest;

const PACKED_REFS_HEADER: &str = "# pack-refs with: sorted \n";

pub struct SupplyRequest {
    pub repo: PathBuf,
    pub git_dir: PathBuf,
    pub trunk_name: String,
    pub trunk: Sha,
    /// The commit to check out.
    pub start: Sha,
    /// `None` if trunk has no submodule and no LFS file.
    pub sources: Option<ApprovedSources>,
    /// Whether it is an error if something that trunk needs cannot be had. What only `start` needs
    /// is always just a warning, since a run may be the way to mend its branch.
    pub needs_all_of_trunk: bool,
}

#[derive(Default)]
pub struct Supplied {
    /// For the checkout that follows.
    pub supplies: Supplies,
    /// What the checkout will lack, and why.
    pub warning: Option<String>,
}

pub async fn supply(guest: &Guest, request: SupplyRequest) -> Result<Supplied> {
    if request.sources.is_none() && !may_have_tags(&request.git_dir) {
        return Ok(Supplied::default());
    }
    let stock = guest.stock().await?;
    let shipment = spawn_blocking(move || Shipment::prepare(&request, stock)).await??;
    for parcel in shipment.parcels {
        let sent = parcel.send(guest).await;
        sent.context("the clone could not be prepared")?;
    }
    Ok(shipment.supplied)
}

struct Shipment {
    /// What the guest will have once the parcels so far have arrived.
    stock: Stock,
    needed_lfs_objects: HashSet<String>,
    parcels: Vec<Parcel>,
    supplied: Supplied,
}

struct Parcel {
    supply: Supply,
    bytes: Bytes,
}

enum Bytes {
    Pack(PackRequest),
    File(PathBuf),
}

struct PackRequest {
    repo: PathBuf,
    wanted: Vec<Sha>,
    known: Vec<Sha>,
}

impl Shipment {
    fn prepare(request: &SupplyRequest, stock: Stock) -> Result<Self> {
        let repo = Repo::open(&request.repo)?;
        let mut shipment = Self {
            stock,
            needed_lfs_objects: HashSet::new(),
            parcels: Vec::new(),
            supplied: Supplied::default(),
        };
        match shipment.add_tags(&repo, TOP_REPO, request.trunk, Some(&request.trunk_name)) {
            Ok(has_tags) => shipment.supplied.supplies.has_tags = has_tags,
            Err(error) => {
                let warning = format!("the clone has no tags: {}", one_line(&error));
                shipment.supplied.warning = Some(warning);
            }
        }
        if let Some(sources) = &request.sources {
            shipment.add_external(&repo, request, sources)?;
        }
        Ok(shipment)
    }

    /// Trunk's content goes too, since the agent may merge trunk, and the idle clone returns to it.
    fn add_external(
        &mut self,
        repo: &Repo,
        request: &SupplyRequest,
        sources: &ApprovedSources,
    ) -> Result<()> {
        let fetch = |commit| repo.fetch_external(repo.tree_of(commit)?, Path::new(""), sources);
        let mut of_trunk = fetch(request.trunk)?;
        if request.needs_all_of_trunk {
            of_trunk = of_trunk.require_all()?;
        }
        self.add_lfs_files(&of_trunk.lfs_files);
        let mut of_branch = None;
        if request.start != request.trunk {
            of_branch = Some(fetch(request.start)?);
        }
        let of_start = of_branch.as_ref().unwrap_or(&of_trunk);
        if let Some(first) = of_start.failures.first() {
            let count = text::count(of_start.failures.len(), "path");
            let cause = one_line(first);
            let warning = format!("the checkout lacks the content of {count}: {cause}");
            self.supplied.warning = Some(warning);
        }
        self.add_lfs_files(&of_start.lfs_files);
        self.add_submodules(of_start, &of_trunk)
    }

    fn add_lfs_files(&mut self, files: &[LfsFile]) {
        for file in files {
            let oid = file.pointer.oid.clone();
            if self.needed_lfs_objects.insert(oid.clone()) {
                self.supplied.supplies.lfs_bytes += file.pointer.size;
            }
            if self.stock.lfs_objects.insert(oid.clone()) {
                self.parcels.push(Parcel {
                    supply: Supply::LfsObject { oid },
                    bytes: Bytes::File(file.content.clone()),
                });
            }
        }
    }

    fn add_submodules(
        &mut self,
        of_start: &ExternalContent,
        of_trunk: &ExternalContent,
    ) -> Result<()> {
        for submodule in &of_start.submodules {
            let path = submodule.path.to_string_lossy().into_owned();
            let mut commits = vec![submodule.commit];
            for other in &of_trunk.submodules {
                if other.path == submodule.path && other.commit != submodule.commit {
                    commits.push(other.commit);
                }
            }
            for &commit in &commits {
                self.add_history(&submodule.repo, &path, commit);
            }
            let repo = Repo::open(&submodule.repo)?;
            let has_tags = self.add_tags(&repo, &path, submodule.commit, None)?;
            self.supplied.supplies.submodules.push(Submodule {
                path,
                commit: submodule.commit.to_string(),
                given_commits: commits.iter().map(Sha::to_string).collect(),
                has_tags,
            });
        }
        Ok(())
    }

    fn add_history(&mut self, repo: &Path, path: &str, commit: Sha) {
        let stocked = self.stock.commits.entry(path.into()).or_default();
        let known: Vec<Sha> = stocked.iter().filter_map(|id| id.parse().ok()).collect();
        if known.contains(&commit) {
            return;
        }
        stocked.push(commit.to_string());
        self.parcels.push(Parcel {
            supply: Supply::History {
                submodule: path.into(),
                commit: commit.to_string(),
            },
            bytes: Bytes::Pack(PackRequest {
                repo: repo.into(),
                wanted: vec![commit],
                known,
            }),
        });
    }

    /// Returns whether the history of `head` has any tag.
    fn add_tags(
        &mut self,
        repo: &Repo,
        path: &str,
        head: Sha,
        trunk_name: Option<&str>,
    ) -> Result<bool> {
        let all_tags = repo.tags_in_history(head)?;
        let mut tags: BTreeMap<&String, &Sha> = all_tags.iter().collect();
        // Git prefers a tag to a branch of the same name.
        tags.retain(|name, _| Some(name.as_str()) != trunk_name && !name.starts_with("agent/"));
        if tags.is_empty() {
            return Ok(false);
        }
        let mut packed_refs = PACKED_REFS_HEADER.to_owned();
        for (name, object) in &tags {
            packed_refs += &format!("{object} refs/tags/{name}\n");
        }
        let digest = text::digest([&packed_refs]);
        if self.stock.tags.get(path) != Some(&digest) {
            self.parcels.push(Parcel {
                supply: Supply::Tags {
                    repo: path.into(),
                    digest,
                    packed_refs,
                },
                bytes: Bytes::Pack(PackRequest {
                    repo: repo.folder().into(),
                    wanted: tags.into_values().copied().collect(),
                    known: vec![head],
                }),
            });
        }
        Ok(true)
    }
}

impl Parcel {
    async fn send(self, guest: &Guest) -> Result<()> {
        match self.bytes {
            Bytes::File(path) => {
                let file = tokio::fs::File::open(path).await?;
                guest.supply(self.supply, file).await
            }
            Bytes::Pack(request) => {
                let pack = start_packing(&request.repo, request.wanted, request.known).await?;
                guest.supply(self.supply, pack).await
            }
        }
    }
}
