//! The shape of `src/`: imports between folders point one way, and no files import each other in a circle.
//!
//! A file depends on the file that defines what it names, however many re-exports lie between them.
//! Declaring a module or re-exporting from it is no dependence. Unit tests are left out, and so are method
//! calls, which only the compiler can resolve.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// Each folder may import only from those before it.
const FOLDERS: [&str; 13] = [
    "wire", "policy", "config", "audit", "net", "store", "state", "proxy", "report", "control", "server",
    "sandbox", "cli",
];

#[test]
fn imports_between_folders_point_one_way() {
    let faults = Crate::outgate().wrong_directions();
    assert!(faults.is_empty(), "move what they need to an earlier folder:\n{}", faults.join("\n"));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let circles = Crate::outgate().circles();
    assert!(circles.is_empty(), "move what they share to a file of its own:\n{}", circles.join("\n"));
}

#[test]
fn an_import_in_the_wrong_direction_is_found_however_it_is_written() {
    let faults = |wire: &str| {
        let files =
            [("lib.rs", "mod wire; mod cli;"), ("wire.rs", wire), ("cli.rs", "use crate::wire::Host;")];
        Crate::of(&files).wrong_directions()
    };
    for wire in [
        "use crate::{cli::Args as Flags};",
        "pub use super::cli::Args;",
        "fn f(_: crate::cli::Args) {}",
        "fn f() { use crate::cli::Args; }",
        "use crate::cli; fn f() { println!(\"{}\", (cli::Args::NAME)); }",
        "struct S { #[arg(default = crate::cli::Args::NAME)] field: u8 }",
        "mod inner { use super::super::cli::Args; }",
    ] {
        assert_eq!(faults(wire), ["wire.rs names Args of cli.rs"], "{wire}");
    }
    assert!(faults("/// See [`crate::cli`].\n#[cfg(test)] mod tests { use crate::cli::Args; }").is_empty());
    assert_eq!(Crate::of(&[("lib.rs", "mod misc;"), ("misc.rs", "")]).wrong_directions().len(), 1);
}

#[test]
fn a_circle_is_found_through_re_exports() {
    let circles = |parent: &str, b: &str| {
        let parent = format!("mod a; mod b; pub use a::A; pub use b::B as Bee; {parent}");
        let a = "use super::Bee; pub struct A(Bee);";
        Crate::of(&[("lib.rs", "mod net;"), ("net/mod.rs", &parent), ("net/a.rs", a), ("net/b.rs", b)])
            .circles()
    };
    assert!(circles("struct Whole(A);", "pub struct B;").is_empty());
    assert_eq!(circles("", "pub struct B(crate::net::A);"), ["net/a.rs -(B)-> net/b.rs -(A)-> net/a.rs"]);
    assert_eq!(
        circles("struct Whole(A);", "pub struct B(super::Whole);"),
        ["net/a.rs -(B)-> net/b.rs -(Whole)-> net/mod.rs -(A)-> net/a.rs"]
    );
}

/// The segments of a path. A module's own start after `crate`.
type Segments = Vec<String>;

#[derive(Default)]
struct Crate {
    modules: BTreeMap<Segments, Module>,
}

#[derive(Default)]
struct Module {
    file: String,
    /// The names that `use` brings in, and the paths behind them.
    imports: BTreeMap<String, Segments>,
    re_exports: BTreeSet<Segments>,
    /// Every other path in its code.
    paths: BTreeSet<Segments>,
    children: Vec<syn::ItemMod>,
}

impl Crate {
    fn outgate() -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        Self::read(&|file| fs::read_to_string(source.join(file)).ok())
    }

    fn of(files: &[(&str, &str)]) -> Self {
        Self::read(&|file| files.iter().find(|(name, _)| *name == file).map(|(_, text)| (*text).into()))
    }

    fn read(source: &dyn Fn(&str) -> Option<String>) -> Self {
        let parse = |file: String| Some((syn::parse_file(&source(&file)?).unwrap().items, file));
        let mut whole = Self::default();
        let mut unread = vec![(Segments::new(), parse("lib.rs".into()).unwrap())];
        while let Some((name, (items, file))) = unread.pop() {
            let mut module = Module { file, ..Module::default() };
            items.iter().for_each(|item| module.visit_item(item));
            for child in module.children.drain(..) {
                let name = [&name[..], &[child.ident.to_string()]].concat();
                let stem = name.join("/");
                let inline = child.content.map(|(_, items)| (items, module.file.clone()));
                let found = inline
                    .or_else(|| parse(format!("{stem}.rs")))
                    .or_else(|| parse(format!("{stem}/mod.rs")));
                unread.push((name, found.unwrap_or_else(|| panic!("the module {stem} has no file"))));
            }
            whole.modules.insert(name, module);
        }
        whole
    }

    fn wrong_directions(&self) -> Vec<String> {
        let rank =
            |file: &str| FOLDERS.iter().position(|folder| file.split(['/', '.']).next() == Some(folder));
        let mut faults = BTreeSet::new();
        for (name, module) in self.modules.iter().filter(|(name, _)| !name.is_empty()) {
            let file = &module.file;
            if rank(file).is_none() {
                faults.insert(format!("{file} lies in a folder that this test does not list"));
            }
            let named =
                module.paths.iter().chain(&module.re_exports).filter_map(|path| self.resolve(name, path));
            for (other, item) in named.filter(|(other, _)| rank(other) > rank(file)) {
                faults.insert(format!("{file} names {item} of {other}"));
            }
        }
        faults.into_iter().collect()
    }

    /// The shortest circle through each file that is in one, unless an earlier circle showed that file.
    fn circles(&self) -> Vec<String> {
        let mut needs: BTreeMap<&str, BTreeMap<&str, String>> = BTreeMap::new();
        for (name, module) in &self.modules {
            let named = module.paths.iter().filter_map(|path| self.resolve(name, path));
            needs.entry(&module.file).or_default().extend(named.filter(|(other, _)| *other != module.file));
        }
        let (mut circles, mut shown) = (Vec::new(), BTreeSet::new());
        for &start in needs.keys() {
            let Some(circle) = shortest_circle(&needs, start).filter(|_| !shown.contains(start)) else {
                continue;
            };
            let steps =
                circle.windows(2).map(|step| format!(" -({})-> {}", needs[step[0]][step[1]], step[1]));
            circles.push(format!("{start}{}", steps.collect::<String>()));
            shown.extend(circle);
        }
        circles
    }

    /// The file that defines what `path` names in the module `from`, and the item's name there.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<(&str, String)> {
        let (first, rest) = path.split_first()?;
        let module = &self.modules[from];
        let child = [from, std::slice::from_ref(first)].concat();
        // A module and a function can share a name, and only the module has something after it.
        let is_child = !rest.is_empty() && self.modules.contains_key(&child);
        let import = module
            .imports
            .get(first)
            .filter(|import| import[0] != *first || self.modules.contains_key(&child));
        match (first.as_str(), import) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(from.split_last()?.1, rest),
            ("self", _) => self.resolve(from, rest),
            _ if is_child => self.resolve(&child, rest),
            (_, Some(import)) => self.resolve(from, &[import, rest].concat()),
            _ if self.modules.contains_key(&child) => None,
            _ => Some((&module.file, first.clone())),
        }
    }
}

fn shortest_circle<'a>(
    needs: &BTreeMap<&'a str, BTreeMap<&'a str, String>>,
    start: &'a str,
) -> Option<Vec<&'a str>> {
    let (mut routes, mut seen) = (std::collections::VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for &next in needs[route[route.len() - 1]].keys().filter(|&&next| seen.insert(next)) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            routes.push_back(longer);
        }
    }
    None
}

impl Module {
    fn import(&mut self, tree: &syn::UseTree, mut path: Segments, is_public: bool) {
        let (item, name) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, is_public);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(tree, path.clone(), is_public));
            }
            syn::UseTree::Name(leaf) => (leaf.ident.to_string(), leaf.ident.to_string()),
            syn::UseTree::Rename(leaf) => (leaf.ident.to_string(), leaf.rename.to_string()),
            syn::UseTree::Glob(_) => {
                let is_enum = path.last().is_some_and(|last| last.starts_with(char::is_uppercase));
                assert!(is_enum || path.contains(&"prelude".into()), "{}: name what `*` imports", self.file);
                self.paths.insert(path);
                return;
            }
        };
        path.extend(Some(item).filter(|item| item != "self"));
        self.imports.insert(if name == "self" { path[path.len() - 1].clone() } else { name }, path.clone());
        if is_public { &mut self.re_exports } else { &mut self.paths }.insert(path);
    }

    /// The arguments of a macro or an attribute have no grammar, so each run of `a::b` counts as a path.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(word) if std::mem::take(&mut colons) == 2 => path.push(word.to_string()),
                other => {
                    self.paths.insert(std::mem::take(&mut path));
                    colons = 0;
                    match other {
                        TokenTree::Ident(word) => path.push(word.to_string()),
                        TokenTree::Group(group) => self.scan(group.stream()),
                        _ => {}
                    }
                }
            }
        }
        self.paths.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, child: &syn::ItemMod) {
        let mut attributes = child.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
        if !attributes.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test") {
            self.children.push(child.clone());
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&item.tree, Segments::new(), !matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.scan(list.tokens.clone());
    }

    /// `pub(in crate::policy)` names a module without using it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
