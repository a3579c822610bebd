//! Who is calling, what they may do, and how a person signs in.

pub mod account;
pub mod assertion;
mod caller;
mod challenges;
pub mod passwords;
mod session_cookie;
pub mod sign_in;

pub use self::caller::{Caller, Credential, header_text};
use self::challenges::Challenges;
use self::passwords::Passwords;

/// Who may call an endpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Anyone,
    /// A viewer, or any program on this machine.
    ViewerOrLoopback,
    /// Any viewer, even one who is limited to a client. The handler is then given a board with only
    /// that client's work, and must show nothing from elsewhere.
    ClientViewer,
    /// A viewer with no limit.
    Viewer,
    Operator,
}

/// What signing in must remember between requests.
#[derive(Default)]
pub struct AuthState {
    passwords: Passwords,
    challenges: Challenges,
}
