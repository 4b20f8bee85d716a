// A site's name and line in the user's code.

#ifndef RP_LIB_STUDY_SOURCES_H
#define RP_LIB_STUDY_SOURCES_H

#include "rp/Transforms/Sites.h"

namespace rp {

/// The framework's outermost name for the site, or nothing.
std::string nameOf(const Site &site);

/// `file:line` of the innermost place in the user's source, or else in the
/// program's text. A constant is placed where it is first used.
std::string sourceOf(const Site &site);

} // namespace rp

#endif // RP_LIB_STUDY_SOURCES_H
