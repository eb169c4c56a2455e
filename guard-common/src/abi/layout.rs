//! What the hooks must know about the running kernel.

use bytemuck::{Pod, Zeroable};

/// Stands for a field that this kernel lacks or cannot show.
pub const ABSENT: u32 = u32::MAX;

/// A load whose offset is this much more than that of a field of [`Layout`] is given the
/// field's value by the loader. No other load reaches so far.
pub const PLACEHOLDER: usize = 0x7000;

/// Byte offsets of kernel fields, named `structure_field`, and a few constants.
///
/// Rust emits no CO-RE relocations, so the loader reads these from the kernel's
/// BTF into a frozen global. The verifier then treats each as a constant.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub file_inode: u32,
    pub file_mode: u32,
    pub file_flags: u32,
    pub file_position: u32,
    pub file_path: u32,
    pub file_dentry: u32,
    pub file_private: u32,
    pub path_mount: u32,
    pub path_dentry: u32,
    pub inode_mode: u32,
    pub inode_device: u32,
    pub inode_superblock: u32,
    pub superblock_magic: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_name_len: u32,
    pub dentry_short_name: u32,
    pub dentry_inode: u32,
    pub mount_vfsmount: u32,
    pub mount_root: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub proc_inode_inode: u32,
    pub proc_inode_pid: u32,
    pub pid_tasks: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_number: u32,
    pub upid_namespace: u32,
    pub pid_namespace_inode: u32,
    pub task_pid_links: u32,
    pub task_thread_pid: u32,
    pub task_tgid: u32,
    pub task_leader: u32,
    pub task_parent: u32,
    pub task_mm: u32,
    pub task_fs: u32,
    pub task_files: u32,
    pub task_cgroups: u32,
    pub task_atomic_flags: u32,
    pub task_credentials: u32,
    pub task_signal: u32,
    pub credentials_user: u32,
    pub signal_terminal: u32,
    pub terminal_driver: u32,
    pub terminal_index: u32,
    pub driver_major: u32,
    pub driver_first_minor: u32,
    pub fs_cwd: u32,
    pub files_table: u32,
    pub fdtable_len: u32,
    pub fdtable_files: u32,
    pub pipe_capacity: u32,
    pub mm_executable: u32,
    pub mm_env_start: u32,
    pub mm_env_end: u32,
    pub mm_anonymous_pages: u32,
    pub mm_swapped_pages: u32,
    pub css_set_cgroup: u32,
    /// These three are [`ABSENT`] in a kernel without memory cgroups.
    pub css_set_memory: u32,
    pub memory_cgroup_limit: u32,
    pub css_parent: u32,
    pub cgroup_node: u32,
    pub node_parent: u32,
    pub node_name: u32,
    pub node_id: u32,
    pub binprm_filename: u32,
    pub binprm_file: u32,
    pub binprm_strings: u32,
    pub binprm_arguments: u32,
    pub binprm_variables: u32,
    pub kiocb_file: u32,
    pub kiocb_position: u32,
    /// [`ABSENT`] where hooks cannot see a system call's registers.
    pub regs_call: u32,
    pub regs_first: u32,
    pub regs_second: u32,
    pub regs_third: u32,
    pub regs_fourth: u32,
    pub regs_fifth: u32,
    pub call_read: u32,
    pub call_pread: u32,
    pub call_sendfile: u32,
    pub call_splice: u32,
    pub page_size: u32,
    /// The inode of the guard's pid namespace, in which it is told pids.
    pub guard_pid_namespace: u32,
    /// Tells this set of programs from the one that it replaces.
    pub instance: u32,
}
