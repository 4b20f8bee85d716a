// Parses HLO's replica groups.

#include "../Common/Replicas.h"
#include "HLOAttributes.h"

using namespace mlir;

namespace rp::hlo {
namespace {

bool check(const Mesh &mesh, Cursor place) {
  if (place.ok() && failed(mesh.verify(place.location())))
    place.fail("");
  return place.ok();
}

bool checkAxes(const Mesh &mesh, ArrayRef<int64_t> axes, Cursor place) {
  if (otherDims(std::ssize(mesh.sizes), axes).size() + axes.size() !=
      mesh.sizes.size())
    place.fail("expected distinct axes of the mesh");
  return place.ok();
}

/// `[2,4]T(1,0)`: 0, 1, ... in that shape, transposed.
Dims parseIota(Cursor &in) {
  Cursor start = in;
  Mesh mesh;
  mesh.sizes = in.integers("[", "]");
  mesh.names.resize(mesh.sizes.size());
  Dims order =
      in.accept("T") ? in.integers("(", ")") : sequence(std::ssize(mesh.sizes));
  return check(mesh, start) && checkAxes(mesh, order, start)
             ? mesh.groupsAlong(order).front()
             : Dims();
}

/// `'x'`
std::string parseAxisName(Cursor &in) {
  in.expect("'");
  std::string name = in.word().str();
  in.expect("'");
  return name;
}

} // namespace

Groups parseReplicaGroups(Cursor in) {
  Cursor start = in;
  Mesh mesh;
  Dims axes;
  if (in.startsWith("{")) {
    Groups groups;
    in.list("{", "}", [&] { groups.push_back(in.integers()); });
    size_t widest = 0;
    for (const Dims &group : groups)
      widest = std::max(widest, group.size());
    if (widest * groups.size() > maxReplicas)
      start.fail("the groups have more than " + Twine(maxReplicas) +
                 " replicas");
    return in.ok() ? groups : Groups();
  }
  if (in.accept("mesh")) {
    // mesh['x'=2,'y'=4], device_ids=([2,4]T(1,0)) {'y'}
    in.list("[", "]", [&] {
      mesh.names.push_back(parseAxisName(in));
      in.expect("=");
      mesh.sizes.push_back(in.integer());
    });
    if (in.accept(",")) {
      in.expect("device_ids=");
      if (in.startsWith("([")) {
        in.expect("(");
        mesh.devices = parseIota(in);
        in.expect(")");
      } else {
        mesh.devices = in.integers("(", ")");
      }
    }
    in.list("{", "}", [&] {
      axes.push_back(llvm::find(mesh.names, parseAxisName(in)) -
                     mesh.names.begin());
    });
  } else {
    // [groups,members]<=[2,4]T(1,0)
    mesh.sizes = in.integers("[", "]");
    mesh.names.resize(mesh.sizes.size());
    in.expect("<=");
    mesh.devices = parseIota(in);
    axes = {1};
  }
  return check(mesh, start) && checkAxes(mesh, axes, start)
             ? mesh.groupsAlong(axes)
             : Groups();
}

} // namespace rp::hlo
