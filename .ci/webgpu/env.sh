# Sourced by the checks that need WebGPU. It chooses Dawn and lavapipe, a software adapter.
export MODULE_DEVICE_WEBGPU=$MODULE_DEVICE_TOOLS/webgpu/node_modules/webgpu
export VK_ICD_FILENAMES=$MODULE_DEVICE_TOOLS/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json
export SWIFTSHADER_ICD=$MODULE_DEVICE_TOOLS/swiftshader/vk_swiftshader_icd.json
