//! A sifted listing has no version that the rules refuse, however it was split, and serde_json agrees.
#![no_main]

use std::time::Duration;

use jiff::Timestamp;
use outgate::policy::packages::{Contents, CutOff, Ecosystem, PackageRules, Sifted};
use outgate::wire::listing::{Edit, Format, Member, Scanner};
use serde_json::Value;

const FORMATS: [(Format, Ecosystem); 4] = [
    (Format::Npm, Ecosystem::Npm),
    (Format::PypiJson, Ecosystem::Pypi),
    (Format::Html, Ecosystem::Pypi),
    (Format::Cargo, Ecosystem::Cargo),
];
const CUT_OFF: Timestamp = Timestamp::constant(1_767_225_600, 0);

libfuzzer_sys::fuzz_target!(|listing: &[u8]| {
    for (format, ecosystem) in FORMATS {
        let whole = sifted(format, ecosystem, listing, listing.len().max(1));
        assert_eq!(sifted(format, ecosystem, listing, 1), whole);
        let Some((left, _)) = whole else { continue };
        if format == Format::Npm && serde_json::from_slice::<Value>(listing).is_ok() {
            check_npm(&serde_json::from_slice(&left).unwrap());
        }
        // Taking a link out of a page can join the text around it into another.
        if format != Format::Html {
            let (_, dropped) = sifted(format, ecosystem, &left, left.len().max(1)).unwrap();
            assert_eq!(dropped, 0);
        }
    }
});

/// Gives what is left of the listing, and how many files have left it.
fn sifted(format: Format, ecosystem: Ecosystem, listing: &[u8], step: usize) -> Option<(Vec<u8>, usize)> {
    let mut contents = Contents::default();
    read(format, listing, step, &mut |member| {
        contents.add(member);
        Edit::Keep
    })?;
    let files = contents.take_files(ecosystem, Some("app")).ok()?;
    let rules = PackageRules {
        cut_off: CutOff::asked_for(Some(Duration::ZERO), Some(CUT_OFF)),
        ..PackageRules::default()
    };
    let sifted: Sifted = contents.sift(&files, &rules, CUT_OFF);
    Some((read(format, listing, step, &mut |member| sifted.edit(member)).unwrap(), sifted.dropped()))
}

fn read(
    format: Format,
    listing: &[u8],
    step: usize,
    visit: &mut dyn FnMut(Member) -> Edit,
) -> Option<Vec<u8>> {
    let mut scanner = Scanner::new(format);
    let mut output = Vec::new();
    for piece in listing.chunks(step) {
        scanner.read(piece, visit, Some(&mut output)).ok()?;
    }
    scanner.finish(visit, Some(&mut output)).ok()?;
    Some(output)
}

fn check_npm(document: &Value) {
    for version in document["versions"].as_object().into_iter().flat_map(|versions| versions.keys()) {
        let time = document["time"][version].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        assert!(time.is_none_or(|time| time < CUT_OFF), "{version}");
    }
}
