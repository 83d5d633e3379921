//! What `strict: true` holds an entry's requests to.

/// The kind of API that a profile describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shapes {
    /// Bodies may not make the provider reach out or keep data.
    Model(Provider),
    /// A request may say which file it wants, and nothing else.
    Downloads(Registry),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    OpenAi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registry {
    GitHub,
    Npm,
    Pypi,
    RubyGems,
}
