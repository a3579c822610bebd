//! Containers: the engine, images, persistent workspaces and one-shot boxes.
//!
//! It knows nothing of tasks or plans, and believes nothing that comes out of a container.

mod archive;
mod blueprint;
mod dial;
mod engine;
mod guest;
mod image;
mod inspection;
mod one_shot;
mod recipe;
mod shell;
mod throwaway;
mod workspace;

pub use blueprint::WorkspaceSpec;
pub use dial::Engines;
pub use engine::Engine;
pub use guest::{Guest, Lost};
pub use image::{Progress, guest_program};
pub use one_shot::{JobState, OneShot};
pub use recipe::ImageSpec;
pub use shell::Visitor;
pub use throwaway::ExecContainer;
pub use workspace::{WORKSPACE_USER, Workspace};
