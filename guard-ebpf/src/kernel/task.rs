//! Threads and their address spaces.

use aya_ebpf::helpers::generated as helper;
use guard_common::{abi::layout::ABSENT, matcher::identity::Device};

use super::{File, MountedPath, layout, read};

const MAX_PID_NAMESPACE_DEPTH: u64 = 32;
/// A container of a pod is four deep.
const MAX_CGROUP_DEPTH: u64 = 8;
const NO_NEW_PRIVS: u64 = 1;
const SIGKILL: u32 = 9;

/// The address of a `struct task_struct`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { helper::bpf_get_current_task() })
    }

    /// The thread of a `/proc/PID` directory.
    #[inline(always)]
    pub fn of_proc_dir(dentry: u64) -> Option<Self> {
        let inode: u64 = read(dentry + layout!(dentry_inode));
        let pid: u64 =
            read(inode.wrapping_sub(layout!(proc_inode_inode)) + layout!(proc_inode_pid));
        if pid == 0 {
            return None;
        }
        let link: u64 = read(pid + layout!(pid_tasks));
        (link != 0).then(|| Self(link.wrapping_sub(layout!(task_pid_links))))
    }

    /// The process id on the host.
    #[inline(always)]
    pub fn process(self) -> u32 {
        read(self.0 + layout!(task_tgid))
    }

    /// The process id in the guard's pid namespace, or 0.
    #[inline(always)]
    pub fn pid_for_guard(self) -> u64 {
        rg_pid_for_guard(read(self.leader().0 + layout!(task_thread_pid)))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(read(self.0 + layout!(task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(read(self.0 + layout!(task_parent)))
    }

    /// The real user id.
    #[inline(always)]
    pub fn user(self) -> u32 {
        read(read::<u64>(self.0 + layout!(task_credentials)) + layout!(credentials_user))
    }

    #[inline(always)]
    pub fn has_no_new_privs(self) -> bool {
        read::<u64>(self.0 + layout!(task_atomic_flags)) & NO_NEW_PRIVS != 0
    }

    #[inline(always)]
    pub fn working_directory(self) -> MountedPath {
        MountedPath(read::<u64>(self.0 + layout!(task_fs)) + layout!(fs_cwd))
    }

    #[inline(always)]
    pub fn descriptor(self, number: u64) -> File {
        File(rg_descriptor(self.0, number))
    }

    /// Its controlling terminal, or 0:0.
    #[inline(always)]
    pub fn terminal(self) -> Device {
        let terminal: u64 =
            read(read::<u64>(self.0 + layout!(task_signal)) + layout!(signal_terminal));
        let driver: u64 = read(terminal + layout!(terminal_driver));
        let first_minor: u32 = read(driver + layout!(driver_first_minor));
        Device::new(
            read(driver + layout!(driver_major)),
            first_minor.wrapping_add(read(terminal + layout!(terminal_index))),
        )
    }

    /// Kills the current thread's process.
    #[inline(always)]
    pub fn kill_current() {
        // SAFETY: the helper has no preconditions.
        unsafe { helper::bpf_send_signal(SIGKILL) };
    }

    /// Its node in the cgroup v2 tree.
    #[inline(always)]
    pub fn cgroup_node(self) -> u64 {
        let set: u64 = read(self.0 + layout!(task_cgroups));
        let cgroup: u64 = read(set + layout!(css_set_cgroup));
        read(cgroup + layout!(cgroup_node))
    }

    #[inline(always)]
    pub fn cgroup_id(self) -> u64 {
        read(self.cgroup_node() + layout!(node_id))
    }

    #[inline(always)]
    pub fn current_cgroup_id() -> u64 {
        // SAFETY: the helper has no preconditions.
        unsafe { helper::bpf_get_current_cgroup_id() }
    }

    /// The lowest limit of the memory cgroups around it, in bytes.
    #[inline(always)]
    pub fn memory_limit(self) -> u64 {
        rg_memory_limit(self.0)
    }

    /// The current thread's name, padded with zeros.
    #[inline(always)]
    pub fn current_name() -> [u64; 2] {
        // Zeroing it would take a call, for which the stack has no room.
        let mut name = core::mem::MaybeUninit::<[u64; 2]>::uninit();
        // SAFETY: the helper writes exactly these 16 bytes, padded with zeros.
        unsafe {
            helper::bpf_get_current_comm(name.as_mut_ptr().cast(), 16);
            name.assume_init()
        }
    }

    #[inline(always)]
    pub fn memory(self) -> AddressSpace {
        AddressSpace(read(self.0 + layout!(task_mm)))
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_pid_for_guard(pid: u64) -> u64 {
    let deepest = u64::from(read::<u32>(pid + layout!(pid_level)));
    for level in 0..MAX_PID_NAMESPACE_DEPTH {
        if level > deepest {
            break;
        }
        let upid = pid + layout!(pid_numbers) + level * layout!(upid_size);
        let namespace: u64 = read(upid + layout!(upid_namespace));
        let inode: u32 = read(namespace + layout!(pid_namespace_inode));
        if u64::from(inode) == layout!(guard_pid_namespace) {
            return read::<u32>(upid + layout!(upid_number)).into();
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_memory_limit(task: u64) -> u64 {
    if layout!(css_set_memory) == ABSENT.into() {
        return u64::MAX;
    }
    let set: u64 = read(task + layout!(task_cgroups));
    let (mut cgroup, mut pages): (u64, u64) =
        (read(set + layout!(css_set_memory)), u32::MAX.into());
    for _ in 0..MAX_CGROUP_DEPTH {
        if cgroup == 0 {
            break;
        }
        pages = rg_lower(pages, read(cgroup + layout!(memory_cgroup_limit)));
        cgroup = read(cgroup + layout!(css_parent));
    }
    pages * layout!(page_size)
}

/// A function of its own, so that the verifier does not follow both outcomes at each level.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_lower(first: u64, second: u64) -> u64 {
    first.min(second)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn rg_descriptor(task: u64, number: u64) -> u64 {
    let files: u64 = read(task + layout!(task_files));
    let table: u64 = read(files + layout!(files_table));
    let number = number as u32;
    if number >= read(table + layout!(fdtable_len)) {
        return 0;
    }
    read(read::<u64>(table + layout!(fdtable_files)) + 8 * u64::from(number))
}

/// The address of a `struct mm_struct`.
#[derive(Clone, Copy)]
pub struct AddressSpace(pub u64);

impl AddressSpace {
    #[inline(always)]
    pub fn executable(self) -> File {
        File(read(self.0 + layout!(mm_executable)))
    }

    /// The user addresses at which the environment starts and ends.
    #[inline(always)]
    pub fn environment(self) -> (u64, u64) {
        (
            read(self.0 + layout!(mm_env_start)),
            read(self.0 + layout!(mm_env_end)),
        )
    }

    /// Anonymous and swapped bytes. The kernel batches these counters by CPU,
    /// so they can lag, or dip below zero.
    #[inline(always)]
    pub fn private_bytes(self) -> u64 {
        let anonymous: u64 = read(self.0 + layout!(mm_anonymous_pages));
        let swapped: u64 = read(self.0 + layout!(mm_swapped_pages));
        (anonymous.wrapping_add(swapped) as i64).max(0) as u64 * layout!(page_size)
    }
}
