//! The sources that a user names: files, folders and stores.

use std::io::{self, Write};
use std::path::PathBuf;

use super::postgres::{Archive, Position};
use crate::audit::read::{Follower, ReadError, Sources};
use crate::config::store::StoreSettings;
use crate::wire::RunId;

pub struct Places {
    pub paths: Vec<PathBuf>,
    pub archives: Vec<Archive>,
}

/// Gives what is added to some places, a piece at a time.
pub struct Following {
    files: Follower,
    archives: Vec<(Archive, Position)>,
    run: Option<RunId>,
}

impl Places {
    pub fn parse(arguments: &[PathBuf]) -> Result<Self, ReadError> {
        let mut paths = Vec::new();
        let mut archives = Vec::new();
        let unusable = |problem| ReadError::Input {
            name: "the store".into(),
            error: io::Error::other(format!("its URL {problem}")),
        };
        for argument in arguments {
            match argument.to_str().filter(|text| is_meant_as_url(text)) {
                Some(url) => archives.push(Archive::open(StoreSettings::parse(url).map_err(unusable)?)?),
                None => paths.push(argument.clone()),
            }
        }
        Ok(Self { paths, archives })
    }

    /// The store, if it is the only place.
    pub fn only_archive(&self) -> Option<&Archive> {
        if let ([], [archive]) = (&self.paths[..], &self.archives[..]) { Some(archive) } else { None }
    }

    /// Collects the files, and fetches the lines of each store. If `runs` is given, a store gives only their
    /// lines.
    pub fn sources(&self, runs: Option<&[RunId]>) -> Result<Sources, ReadError> {
        let mut sources = Sources::find(&self.paths)?;
        self.archives.iter().try_for_each(|archive| archive.fetch(runs, &mut sources)).map(|()| sources)
    }

    /// Follows every place. Each store is read from its position in `positions`, or else from its start.
    pub fn follow(self, run: Option<RunId>, positions: &[Position]) -> Following {
        let positions = positions.iter().copied().chain(std::iter::repeat_with(Position::default));
        Following {
            files: Follower::new(self.paths),
            archives: self.archives.into_iter().zip(positions).collect(),
            run,
        }
    }
}

impl Following {
    /// Gives what is new, and says whether a store may have more at once. After an error, no position has
    /// moved.
    pub fn poll(&mut self) -> Result<(Sources, bool), ReadError> {
        let mut pages = Vec::new();
        for (archive, position) in &self.archives {
            let mut next = *position;
            pages.push((archive.next_page(self.run.as_ref(), &mut next)?, next));
        }
        let mut sources = self.files.poll()?;
        let has_more = pages.iter().any(|(page, _)| !page.is_empty());
        for ((archive, _), (page, _)) in
            self.archives.iter().zip(&pages).filter(|(_, (page, _))| !page.is_empty())
        {
            let copy =
                tempfile::tempfile().and_then(|mut copy| copy.write_all(page.as_bytes()).map(|()| copy));
            sources.add_copy(&archive.name(), copy.map_err(|error| archive.failed(error))?)?;
        }
        self.archives.iter_mut().zip(pages).for_each(|((_, position), (_, next))| *position = next);
        Ok((sources, has_more))
    }

    pub fn positions(&self) -> Vec<Position> {
        self.archives.iter().map(|(_, position)| *position).collect()
    }
}

/// A URL with a mistyped scheme is not taken for a path, since an error would then quote its password.
fn is_meant_as_url(text: &str) -> bool {
    StoreSettings::is_url(text) || (text.contains("://") && text.contains('@'))
}
