//! Pull requests on projects' forges.
