{
  # Sources, defines and flags come from scripts/addon-recipe.js, which the cross builds share.
  "variables": {
    "recipe": "node scripts/addon-recipe.js",
    # CI passes -Werror and the sanitizers here. A user's newer compiler must not fail the install.
    "extra_flags": "<!(node -p \"process.env.MODULE_DEVICE_BUILD_FLAGS ?? ''\")",
  },
  "target_defaults": {
    "include_dirs": ["addon"],
    "cflags_cc!": ["-fno-exceptions", "-fno-rtti", "-std=gnu++17", "-std=gnu++20"],
    "ldflags": ["<@(extra_flags)"],
    "xcode_settings": {
      "GCC_ENABLE_CPP_EXCEPTIONS": "YES",
      "GCC_ENABLE_CPP_RTTI": "YES",
      "MACOSX_DEPLOYMENT_TARGET": "11.0",
    },
    # Node unloads a library with the last worker that uses it. The addon's threads and exit handler
    # must stay, and so must the simulator's machines.
    "conditions": [["OS=='linux'", {"ldflags": ["-Wl,-z,nodelete"]}]],
  },
  "targets": [
    {
      "target_name": "module_device",
      "sources": ["<!@(<(recipe) addon sources)"],
      "include_dirs": ["<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": ["<!@(<(recipe) addon defines)"],
      "libraries": ["-ldl"],
      "cflags_cc": ["<!@(<(recipe) addon flags)", "<@(extra_flags)"],
      "xcode_settings": {"OTHER_CPLUSPLUSFLAGS": ["<!@(<(recipe) addon flags)", "<@(extra_flags)"]},
      "actions": [
        {
          "action_name": "embed_ptx",
          "inputs": ["scripts/embed-ptx.js", "<!@(node scripts/embed-ptx.js)"],
          "outputs": ["<(INTERMEDIATE_DIR)/ptx.cc"],
          "action": ["node", "scripts/embed-ptx.js", "<@(_outputs)"],
          "process_outputs_as_sources": 1,
        },
      ],
    },
    {
      "target_name": "simulated_cuda",
      "type": "loadable_module",
      # node-gyp names every module *.node in a condition of its own, which only a later one undoes.
      "target_conditions": [
        ["_type=='loadable_module'", {"product_extension": "<!(<(recipe) simulator extension)"}],
      ],
      "sources": ["<!@(<(recipe) simulator sources)"],
      "defines": ["<!@(<(recipe) simulator defines)"],
      "cflags_cc": ["<!@(<(recipe) simulator flags)", "<@(extra_flags)"],
      "xcode_settings": {
        "OTHER_CPLUSPLUSFLAGS": ["<!@(<(recipe) simulator flags)", "<@(extra_flags)"],
      },
    },
  ],
}
