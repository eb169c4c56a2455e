//! What the eBPF programs must know about the running kernel.

use bytemuck::{Pod, Zeroable};

/// Stands for a field that this kernel lacks or cannot show.
pub const ABSENT: u32 = u32::MAX;

/// Marks a load instruction whose offset the loader must fill in. The offset is this number plus
/// the position of a field of [`KernelLayout`], and is replaced by that field's value. No real
/// offset is this large.
pub const PLACEHOLDER: usize = 0x7000;

macro_rules! layout {
    (offsets { $($field:ident: $path:literal,)* } others { $($(#[$doc:meta])* $other:ident,)* }) => {
        /// Byte offsets of kernel fields, named `structure_field`, and a few constants.
        ///
        /// Rust emits no CO-RE relocations, so the loader reads these from the kernel's
        /// BTF into a frozen global. The verifier then treats each as a constant.
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct KernelLayout {
            $(#[doc = $path] pub $field: u32,)*
            $($(#[$doc])* pub $other: u32,)*
        }

        impl KernelLayout {
            /// Fills in the fields that every kernel must have, and leaves the others at 0.
            pub fn with_offsets<E>(offset_of: impl Fn(&str) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($field: offset_of($path)?,)* ..Self::default() })
            }
        }
    };
}

layout! {
    // A field that was renamed or reshaped has several paths, newest first.
    offsets {
        file_inode: "file.f_inode",
        file_mode: "file.f_mode",
        file_flags: "file.f_flags",
        file_position: "file.f_pos",
        file_path: "file.f_path",
        file_dentry: "file.f_path.dentry",
        file_private: "file.private_data",
        path_mount: "path.mnt",
        path_dentry: "path.dentry",
        inode_mode: "inode.i_mode",
        inode_device: "inode.i_rdev",
        inode_superblock: "inode.i_sb",
        superblock_magic: "super_block.s_magic",
        dentry_parent: "dentry.d_parent",
        dentry_name: "dentry.d_name.name",
        dentry_name_len: "dentry.d_name.len",
        dentry_short_name: "dentry.d_shortname | dentry.d_iname",
        dentry_inode: "dentry.d_inode",
        mount_vfsmount: "mount.mnt",
        mount_root: "mount.mnt.mnt_root",
        mount_parent: "mount.mnt_parent",
        mount_point: "mount.mnt_mountpoint",
        proc_inode_inode: "proc_inode.vfs_inode",
        proc_inode_pid: "proc_inode.pid",
        pid_tasks: "pid.tasks",
        pid_level: "pid.level",
        pid_numbers: "pid.numbers",
        upid_number: "upid.nr",
        upid_namespace: "upid.ns",
        pid_namespace_inode: "pid_namespace.ns.inum",
        task_pid_links: "task_struct.pid_links",
        task_thread_pid: "task_struct.thread_pid",
        task_tgid: "task_struct.tgid",
        task_leader: "task_struct.group_leader",
        task_parent: "task_struct.real_parent",
        task_mm: "task_struct.mm",
        task_fs: "task_struct.fs",
        task_files: "task_struct.files",
        task_cgroups: "task_struct.cgroups",
        task_atomic_flags: "task_struct.atomic_flags",
        task_credentials: "task_struct.real_cred",
        task_signal: "task_struct.signal",
        credentials_user: "cred.uid",
        signal_terminal: "signal_struct.tty",
        terminal_driver: "tty_struct.driver",
        terminal_index: "tty_struct.index",
        driver_major: "tty_driver.major",
        driver_first_minor: "tty_driver.minor_start",
        fs_cwd: "fs_struct.pwd",
        files_table: "files_struct.fdt",
        fdtable_len: "fdtable.max_fds",
        fdtable_files: "fdtable.fd",
        pipe_capacity: "pipe_inode_info.max_usage",
        mm_executable: "mm_struct.exe_file",
        mm_env_start: "mm_struct.env_start",
        mm_env_end: "mm_struct.env_end",
        mm_anonymous_pages: "mm_struct.rss_stat.1.count | mm_struct.rss_stat.count.1",
        mm_swapped_pages: "mm_struct.rss_stat.2.count | mm_struct.rss_stat.count.2",
        css_set_cgroup: "css_set.dfl_cgrp",
        cgroup_node: "cgroup.kn",
        node_parent: "kernfs_node.__parent | kernfs_node.parent",
        node_name: "kernfs_node.name",
        node_id: "kernfs_node.id",
        binprm_filename: "linux_binprm.filename",
        binprm_file: "linux_binprm.file",
        binprm_strings: "linux_binprm.p",
        binprm_arguments: "linux_binprm.argc",
        binprm_variables: "linux_binprm.envc",
        kiocb_file: "kiocb.ki_filp",
        kiocb_position: "kiocb.ki_pos",
    }
    others {
        upid_size,
        /// These three are [`ABSENT`] in a kernel without memory cgroups.
        css_set_memory,
        memory_cgroup_limit,
        css_parent,
        /// [`ABSENT`] if the kernel has no helper for reading a system call's registers.
        regs_call,
        regs_first,
        regs_second,
        regs_third,
        regs_fourth,
        regs_fifth,
        call_read,
        call_pread,
        call_sendfile,
        call_splice,
        page_size,
        /// The inode of the guard's pid namespace, in which pids are reported.
        guard_pid_namespace,
        /// Tells this set of programs from the one that it replaces.
        instance,
    }
}
