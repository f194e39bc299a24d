// SPDX-License-Identifier: GPL-2.0

//! The reasons why a link is taken down.

/// The first sign that a link can no longer be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkDownReason {
    /// The link's device, port or address has gone.
    Port,
    /// A work request could not be posted, or has failed.
    Request,
    /// The peer has sent a message that is too long, or ends too soon.
    Message,
    /// Nothing is acknowledged, or a request gets no reply.
    Silence,
    /// The peer has sent DELETE LINK.
    Peer,
    /// A symmetric link has taken this link's place.
    Replaced,
}

impl LinkDownReason {
    /// Returns the cause in words, for the kernel's log.
    pub fn text(self) -> &'static str {
        match self {
            Self::Port => "its port or address has gone",
            Self::Request => "the adapter has failed a request",
            Self::Message => "the peer has sent a malformed message",
            Self::Silence => "the peer does not answer",
            Self::Peer => "the peer has deleted it",
            Self::Replaced => "a better link has replaced it",
        }
    }
}
