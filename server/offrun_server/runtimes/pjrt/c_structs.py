"""The part of the PJRT C API that offrun uses, as of version 0.81. A test checks it against the real header.

Opaque handles are declared as `void*`, and enums as `int`.
"""

from typing import NamedTuple


class Function(NamedTuple):
    slot: int  # Its place in PJRT_Api's table.
    fields: str  # Of its arguments' struct, after the two that all have.


FUNCTIONS = {
    "Error_Destroy": Function(0, "void* error;"),
    "Error_Message": Function(1, "void* error; char* message; size_t message_size;"),
    "Error_GetCode": Function(2, "void* error; int code;"),
    "Plugin_Initialize": Function(3, ""),
    "Plugin_Attributes": Function(4, "PJRT_NamedValue* attributes; size_t num_attributes;"),
    "Event_Destroy": Function(5, "void* event;"),
    "Event_IsReady": Function(6, "void* event; bool is_ready;"),
    "Event_Await": Function(8, "void* event;"),
    "Event_OnReady": Function(9, "void* event; void (*callback)(void*, void*); void* user_arg;"),
    "Client_Create": Function(
        10,
        "PJRT_NamedValue* create_options; size_t num_options; void* kv_get_callback; void* kv_get_user_arg;"
        "void* kv_put_callback; void* kv_put_user_arg; void* client; void* kv_try_get_callback;"
        "void* kv_try_get_user_arg;",
    ),
    "Client_Destroy": Function(11, "void* client;"),
    "Client_PlatformName": Function(12, "void* client; char* platform_name; size_t platform_name_size;"),
    "Client_PlatformVersion": Function(14, "void* client; char* platform_version; size_t platform_version_size;"),
    "Client_AddressableDevices": Function(
        16, "void* client; void** addressable_devices; size_t num_addressable_devices;"
    ),
    "Client_Compile": Function(
        20,
        "void* client; PJRT_Program* program; char* compile_options; size_t compile_options_size; void* executable;",
    ),
    "Client_BufferFromHostBuffer": Function(
        22,
        "void* client; void* data; int type; int64_t* dims; size_t num_dims; int64_t* byte_strides;"
        "size_t num_byte_strides; int host_buffer_semantics; void* device; void* memory; void* device_layout;"
        "void* done_with_host_buffer; void* buffer;",
    ),
    "DeviceDescription_Id": Function(23, "void* device_description; int id;"),
    "DeviceDescription_Kind": Function(26, "void* device_description; char* device_kind; size_t device_kind_size;"),
    "Device_GetDescription": Function(29, "void* device; void* device_description;"),
    "Executable_Destroy": Function(40, "void* executable;"),
    "Executable_Serialize": Function(
        49,
        "void* executable; char* serialized_bytes; size_t serialized_bytes_size; void* serialized_executable;"
        "void (*serialized_executable_deleter)(void*);",
    ),
    "LoadedExecutable_Destroy": Function(50, "void* executable;"),
    "LoadedExecutable_GetExecutable": Function(51, "void* loaded_executable; void* executable;"),
    "LoadedExecutable_Execute": Function(
        55,
        "void* executable; PJRT_ExecuteOptions* options; void*** argument_lists; size_t num_devices; size_t num_args;"
        "void*** output_lists; void** device_complete_events; void* execute_device;",
    ),
    "Executable_DeserializeAndLoad": Function(
        56,
        "void* client; char* serialized_executable; size_t serialized_executable_size; void* loaded_executable;"
        "char* overridden_serialized_compile_options; size_t overridden_serialized_compile_options_size;",
    ),
    "Buffer_Destroy": Function(58, "void* buffer;"),
    "Buffer_ToHostBuffer": Function(
        70, "void* src; PJRT_Buffer_MemoryLayout* host_layout; void* dst; size_t dst_size; void* event;"
    ),
    "Buffer_UnsafePointer": Function(73, "void* buffer; char* buffer_pointer;"),
    "ExecuteContext_Create": Function(98, "void* context;"),
    "ExecuteContext_Destroy": Function(99, "void* context;"),
}

STRUCTS = {
    "PJRT_Api_Version": "int major_version; int minor_version;",
    "PJRT_NamedValue": "char* name; size_t name_size; int type;"
    "union { char* string_value; int64_t int64_value; int64_t* int64_array_value; float float_value;"
    "bool bool_value; }; size_t value_size;",
    "PJRT_Program": "char* code; size_t code_size; char* format; size_t format_size;",
    "PJRT_Buffer_MemoryLayout_Tiled": "int64_t* minor_to_major; size_t minor_to_major_size; int64_t* tile_dims;"
    "size_t* tile_dim_sizes; size_t num_tiles;",
    "PJRT_Buffer_MemoryLayout": "PJRT_Buffer_MemoryLayout_Tiled tiled; int type;",
    "PJRT_ExecuteOptions": "void* send_callbacks; void* recv_callbacks; size_t num_send_ops; size_t num_recv_ops;"
    "int launch_id; int64_t* non_donatable_input_indices; size_t num_non_donatable_input_indices; void* context;"
    "char* call_location; size_t num_tasks; int* task_ids; int64_t* incarnation_ids;",
    **{f"PJRT_{name}_Args": function.fields for name, function in FUNCTIONS.items()},
}

TABLE_SIZE = max(function.slot for function in FUNCTIONS.values()) + 1

DECLARATIONS = "".join(
    f"typedef struct {{ size_t struct_size; void* extension_start; {fields} }} {name};\n"
    for name, fields in {
        **STRUCTS,
        "PJRT_Api": f"PJRT_Api_Version pjrt_api_version; void* table[{TABLE_SIZE}];",
    }.items()
)

# PJRT_Buffer_Type, by NumPy's names.
BUFFER_TYPES = {
    "bool": 1,
    **{f"int{bits}": code for code, bits in enumerate((8, 16, 32, 64), 2)},
    **{f"uint{bits}": code for code, bits in enumerate((8, 16, 32, 64), 6)},
    **{f"float{bits}": code for code, bits in enumerate((16, 32, 64), 10)},
    "bfloat16": 13,
    "complex64": 14,
    "complex128": 15,
    **{
        f"float8_{kind}": code
        for code, kind in enumerate(("e5m2", "e4m3fn", "e4m3b11fnuz", "e5m2fnuz", "e4m3fnuz"), 16)
    },
    **{f"float8_{kind}": code for code, kind in enumerate(("e4m3", "e3m4", "e8m0fnu"), 26)},
}
STRING, INT64, INT64_LIST, FLOAT, BOOL = range(5)  # PJRT_NamedValue_Type.
COPIED, IN_PLACE = 0, 2  # PJRT_HostBufferSemantics.
ERROR_CODES = {3: "INVALID_ARGUMENT", 5: "NOT_FOUND", 8: "RESOURCE_EXHAUSTED", 12: "UNIMPLEMENTED"}
