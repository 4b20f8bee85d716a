// Tells whether Python containers still hold the same objects. `rp.jit` asks at
// every call, when a model's weights have evicted them all from the caches. So
// this compares addresses, and does not touch the objects themselves.

#include "Session.h"

namespace rp::python {
namespace {

/// `items` has the contents of all the `containers`, in the order in which
/// `viewsOf` gives each one's: a dict's keys come before its values.
bool holdItems(const nb::list &containers, const nb::list &lengths,
               const nb::list &items, const nb::callable &viewsOf) {
  auto at = [](const nb::list &list, size_t place) {
    return PyList_GetItem(list.ptr(), static_cast<Py_ssize_t>(place));
  };
  size_t next = 0, count = items.size();
  auto isAt = [&](size_t place, PyObject *item) {
    return place < count && at(items, place) == item;
  };
  for (size_t number = 0, end = lengths.size(); number < end; ++number) {
    // Most containers are empty, so the time goes on waiting for their sizes.
    constexpr size_t ahead = 16;
    __builtin_prefetch(at(containers, std::min(number + ahead, end - 1)) + 1);
    nb::handle container = at(containers, number);
    size_t length = nb::len(container);
    if (length != PyLong_AsSize_t(at(lengths, number)))
      return false;
    if (length == 0)
      continue;
    if (!PyDict_CheckExact(container.ptr())) {
      for (nb::handle view : viewsOf(container))
        for (nb::handle item : view)
          if (!isAt(next++, item.ptr()))
            return false;
      continue;
    }
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t place = 0;
         PyDict_Next(container.ptr(), &place, &key, &value); ++next)
      if (!isAt(next, key) || !isAt(next + length, value))
        return false;
    next += length;
  }
  return true;
}

/// Each of `pairs` is a mapping, and a dict of what some of its keys gave.
bool holdEntries(const nb::iterable &pairs, nb::handle missing) {
  for (nb::handle pair : pairs) {
    nb::object table = pair[0], known = pair[1];
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t place = 0;
         PyDict_Next(known.ptr(), &place, &key, &value);) {
      PyObject *now = PyDict_CheckExact(table.ptr())
                          ? PyDict_GetItem(table.ptr(), key)
                          : table.attr("get")(nb::handle(key), missing).ptr();
      if ((now ? now : missing.ptr()) != value)
        return false;
    }
  }
  return true;
}

} // namespace

void defineContainers(nb::module_ &m) {
  m.def("hold_items", holdItems);
  m.def("hold_entries", holdEntries);
}

} // namespace rp::python
