"""Any GPU with Vulkan, Metal or Direct3D 12, through wgpu."""
