"""Mini-assemblies, their overlaps with segments, and the merges that they propose."""
