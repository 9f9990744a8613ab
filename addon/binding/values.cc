#include "binding/values.h"

namespace md::binding {

bool asBoolean(Napi::Value value) {
  require(value.IsBoolean(), "expected true or false");
  return value.As<Napi::Boolean>();
}

std::string asString(Napi::Value value) {
  require(value.IsString(), "expected a string");
  return value.As<Napi::String>();
}

Napi::Object asObject(Napi::Value value) {
  require(value.IsObject(), "expected an object");
  return value.As<Napi::Object>();
}

Napi::Function asFunction(Napi::Value value) {
  require(value.IsFunction(), "expected a function");
  return value.As<Napi::Function>();
}

Numbers asNumbers(Napi::Value value) {
  napi_typedarray_type type = napi_int8_array;
  size_t length = 0;
  void* data = nullptr;
  const napi_status status =
      napi_get_typedarray_info(value.Env(), value, &type, &length, &data, nullptr, nullptr);
  require(status == napi_ok && type == napi_float64_array, "expected a Float64Array");
  return {static_cast<const double*>(data), length};
}

Bytes asBytes(Napi::Value value) {
  // Despite its name, this takes any typed array or DataView. Some versions abort on other values.
  require(value.IsTypedArray() || value.IsDataView(), "expected a typed array or a DataView");
  void* data = nullptr;
  size_t length = 0;
  require(napi_get_buffer_info(value.Env(), value, &data, &length) == napi_ok,
          "expected a typed array or a DataView");
  return {static_cast<std::byte*>(data), length};
}

Napi::Array toArray(Napi::Env env, const std::vector<std::string>& strings) {
  Napi::Array array = Napi::Array::New(env, strings.size());
  for (uint32_t index = 0; index < strings.size(); index++) {
    array.Set(index, strings[index]);
  }
  return array;
}

void hold(Napi::Object holder, Napi::Value held) {
  // The property can be neither changed nor deleted.
  holder.DefineProperty(Napi::PropertyDescriptor::Value(Napi::Symbol::New(holder.Env()), held));
}

}  // namespace md::binding
