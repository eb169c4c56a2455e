//! Walks through the trees of dentries, cgroups and mounts.

use guard_common::matcher::identity::MAX_DEPTH;

use super::{layout, read};

/// A tree whose nodes point at their parent and their name.
#[derive(Clone, Copy)]
pub struct NameTree {
    parent: u64,
    name: u64,
}

impl NameTree {
    #[inline(always)]
    pub fn dentries() -> Self {
        Self {
            parent: layout!(dentry_parent),
            name: layout!(dentry_name),
        }
    }

    #[inline(always)]
    pub fn cgroups() -> Self {
        Self {
            parent: layout!(node_parent),
            name: layout!(node_name),
        }
    }

    /// The address of the node's zero-terminated name.
    #[inline(always)]
    pub fn name(self, node: u64) -> u64 {
        read(node + self.name)
    }

    #[inline(always)]
    pub fn parent(self, node: u64) -> Option<u64> {
        parent(node, self.parent)
    }

    /// Moves `node` to its parent, and yields the name that it left.
    #[inline(always)]
    pub fn step(self, node: &mut u64) -> PathStep {
        let Some(parent) = self.parent(*node) else {
            return PathStep::Root;
        };
        PathStep::Name(self.name(core::mem::replace(node, parent)))
    }

    /// How many names lead from the root to `node`; 0 past [`MAX_DEPTH`].
    #[inline(always)]
    pub fn depth(self, node: u64) -> u64 {
        rg_depth(node, self.parent)
    }

    #[inline(always)]
    pub fn ancestor(self, node: u64, generations: u64) -> u64 {
        rg_ancestor(node, self.parent, generations)
    }
}

/// A root dentry is its own parent, and a root cgroup has none.
#[inline(always)]
fn parent(node: u64, offset: u64) -> Option<u64> {
    Some(read(node + offset)).filter(|&parent| parent != 0 && parent != node)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_depth(mut node: u64, offset: u64) -> u64 {
    for depth in 0..MAX_DEPTH + 1 {
        match parent(node, offset) {
            Some(parent) => node = parent,
            None => return depth.into(),
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_ancestor(mut node: u64, offset: u64, generations: u64) -> u64 {
    for _ in 0..generations % u64::from(MAX_DEPTH) {
        node = read(node + offset);
    }
    node
}

pub enum PathStep {
    /// The address of the next name towards the root.
    Name(u64),
    CrossedMount,
    Root,
}

/// The address of a `struct path`: a file as its mount namespace sees it.
#[derive(Clone, Copy)]
pub struct MountedPath(pub u64);

impl MountedPath {
    #[inline(always)]
    pub fn walk(self) -> PathWalk {
        PathWalk {
            mount: read::<u64>(self.0 + layout!(path_mount)).wrapping_sub(layout!(mount_vfsmount)),
            dentry: read(self.0 + layout!(path_dentry)),
        }
    }
}

/// Steps through a mounted path from its leaf to the root.
pub struct PathWalk {
    mount: u64,
    dentry: u64,
}

impl PathWalk {
    #[inline(always)]
    pub fn step(&mut self) -> PathStep {
        if self.dentry != read(self.mount + layout!(mount_root)) {
            return NameTree::dentries().step(&mut self.dentry);
        }
        let Some(outer) = parent(self.mount, layout!(mount_parent)) else {
            return PathStep::Root;
        };
        self.dentry = read(self.mount + layout!(mount_point));
        self.mount = outer;
        PathStep::CrossedMount
    }
}
